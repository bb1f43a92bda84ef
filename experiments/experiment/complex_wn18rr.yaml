# @package _global_
# ComplEx on WN18RR
defaults:
  - override /model: complex
  - override /data: wn18rr

model:
  dim: 512
  n3: 0.1
  negatives: 512
  sparse: true
data:
  batch_size: 1024
optimizer:
  lr: 0.4
trainer:
  max_steps: 18000
  val_check_interval: 4500
