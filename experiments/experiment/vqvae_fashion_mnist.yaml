# @package _global_
# Fashion-MNIST as 7 × 7 codes of 256
defaults:
  - override /model: vqvae
  - override /data: fashion_mnist

model:
  judge: facebook/dinov2-small
trainer:
  max_steps: 2500
  val_check_interval: 500
