# @package _global_
model:
  _target_: hashing.CentralHashing
  bits: 32
  quantization: 0.1 # λ, the weight of the loss that pushes outputs to 0 or 1
  lr: 0.003
  images: 19000 # at most, in each split; there are garments for 19,000, 1,000 and 3,333
trainer:
  max_epochs: 8
monitor:
  metric: val/precision
  mode: max
