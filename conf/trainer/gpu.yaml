# One process on a GPU
defaults:
  - default
  - _self_

accelerator: gpu
