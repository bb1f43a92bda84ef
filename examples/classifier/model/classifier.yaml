# @package _global_
defaults:
  - /data: spirals
  - /optimizer: adam
  - _self_

model:
  _target_: spirals.Classifier
  width: 64
  label_smoothing: 0.0 # schedulable
optimizer:
  lr: 0.03
trainer:
  max_steps: 400
  val_check_interval: 100
monitor:
  metric: val/accuracy
  mode: max
