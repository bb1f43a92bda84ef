# @package _global_
model:
  _target_: diayn.Diayn
  skills: 8
  horizon: 12 # steps in an episode
  alpha: 0.5 # the weight of the policy's entropy
  width: 64
  lr: 0.005
trainer:
  max_steps: 400
  val_check_interval: 50
monitor:
  metric: val/bits
  mode: max
