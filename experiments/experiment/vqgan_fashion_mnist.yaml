# @package _global_
# The codes of vqvae_fashion_mnist, trained against a ResNet's features and a discriminator, and judged by DINOv2
defaults:
  - override /model: vqgan
  - override /data: fashion_mnist

model:
  perceptual: timm/resnet18.a1_in1k
  adversarial_start: 500
  judge: facebook/dinov2-small
data:
  batch_size: 32
optimizer:
  lr: 0.004
trainer:
  max_steps: 3600
  val_check_interval: 1800
