# @package _global_
# A VQ-VAE: images to discrete codes, and back
defaults:
  - /model/_vqvae@model
  - /data: glyphs
  - /optimizer: adam
  - /schedule@schedules.lr: warmup_linear
  - _self_

name: vqvae
optimizer:
  lr: 0.004
schedules:
  lr:
    warmup_steps: 30

monitor:
  metric: val/psnr
  mode: max
