# @package _global_
model:
  _target_: denoising.Denoiser
  width: 96
  lr: 0.005
  sounds: 2048 # for training; validation and test have an eighth as many each
  batch_size: 16
trainer:
  max_epochs: 8
monitor:
  metric: val/snr
  mode: max
