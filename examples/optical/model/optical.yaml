# @package _global_
defaults:
  - /data: fashion_mnist
  - _self_
model:
  _target_: optical.OpticalNetwork
  layers: 5
  distance: 20.0 # between planes, in wavelengths; a pixel is one wavelength wide
  contrast: 30.0 # turns the detectors' shares of the light into logits
  lr: 0.1
data:
  batch_size: 32
  eval_batch_size: 32
trainer:
  max_steps: 800
  val_check_interval: 200
monitor:
  metric: val/accuracy
  mode: max
