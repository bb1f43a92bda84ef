# @package _global_
# The ten kinds of garment
defaults:
  - override /model: image_classifier
  - override /data: fashion_mnist
  - override /optimizer: muon

model:
  flip: true
  label_smoothing: 0.02
data:
  batch_size: 128
optimizer:
  lr: 0.004
trainer:
  max_steps: 2000
  val_check_interval: 1000
