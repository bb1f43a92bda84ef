# @package _global_
defaults:
  - default
  - _self_

trainer:
  fast_dev_run: true
