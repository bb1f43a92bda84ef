# @package _global_
model:
  _target_: potts.Potts
  sites: 40
  states: 4
  contacts: 60
  sequences: 10000
  penalty: 0.001
  lr: 0.02
trainer:
  max_epochs: 30
monitor:
  metric: val/loss
  mode: min
