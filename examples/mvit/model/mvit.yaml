# @package _global_
model:
  _target_: mvit.MViT
  dim: 16 # channels of the first stage; each further stage doubles them
  lr: 0.002
  count: 4096 # training videos
  held_out: 512 # validation videos, and as many for the test
trainer:
  max_steps: 400
  val_check_interval: 100
monitor:
  metric: val/loss
  mode: min
