# @package _global_
defaults:
  - /schedule@schedules.lr: warmup_cosine
  - _self_
model:
  _target_: emitters.EmitterFinder
  width: 16
  lr: 0.01
  frames: 16000 # for training; validation has a 32nd as many, and the test an eighth
  batch_size: 16
trainer:
  max_steps: 2000
  val_check_interval: 500
monitor:
  metric: val/error
  mode: min
