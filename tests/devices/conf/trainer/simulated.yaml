# The device of tests/simulated_device.py
defaults:
  - cpu
  - _self_

_target_: simulated_device.Trainer
