# @package _global_
# A VQGAN: a VQ-VAE with a perceptual loss and a discriminator, for sharper images
defaults:
  - /model/_vqvae@model
  - /data: glyphs
  - /optimizer: adam
  - /schedule@schedules.lr: warmup_linear
  - _self_

name: vqgan
model:
  _target_: lehr.tasks.image.VQGAN
  perceptual: null # whose features: a name on the hub, such as timm/resnet18.a1_in1k, or a classifier's run; by default the discriminator's
  perceptual_weight: 1.0 # schedulable
  adversarial_weight: 0.8 # times the adaptive weight; schedulable
  adversarial_start: 250 # the step at which the discriminator joins
  discriminator_width: 32 # channels
  discriminator_lr: 0.001 # of its own Adam, which follows the schedule for lr in proportion

optimizer:
  lr: 0.002
schedules:
  lr:
    warmup_steps: 30

monitor:
  metric: null # the last checkpoint counts, since PSNR would choose a blurred one
  mode: min
