# Two processes, on GPUs if there are any
defaults:
  - default
  - _self_

devices: 2
