# @package _global_
# Garments of a chosen class. Without model.first_stage, it first trains what vqvae_fashion_mnist does.
defaults:
  - override /model: vq_transformer
  - override /data: fashion_mnist

model:
  condition: class
  pkeep: 1.0
  judge: facebook/dinov2-small
trainer:
  max_steps: 2400
  val_check_interval: 600
first_stage:
  trainer:
    max_steps: 2500
    val_check_interval: 500
