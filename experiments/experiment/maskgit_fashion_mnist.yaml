# @package _global_
# Garments of a chosen class, in eight passes. Without model.first_stage, it first trains what vqvae_fashion_mnist does.
defaults:
  - override /model: maskgit
  - override /data: fashion_mnist
  - override /optimizer: muon

model:
  condition: class
  guidance: 1.5
  judge: facebook/dinov2-small
trainer:
  max_steps: 3000
  val_check_interval: 1000
first_stage:
  trainer:
    max_steps: 2500
    val_check_interval: 500
