# @package _global_
model:
  _target_: instances.Instances
  dim: 4 # of a pixel's embedding
  width: 24
  lr: 0.01
  count: 3200 # training images
  held_out: 200 # validation images, and as many for the test
trainer:
  max_steps: 600
  val_check_interval: 100
monitor:
  metric: val/dice
  mode: max
