# @package _global_
# DistMult on CoDEx-S
defaults:
  - override /model: distmult
  - override /data: codex_s

model:
  dim: 256
  n3: 0.01
  relation_prediction: 0.05
  negatives: 1024
data:
  batch_size: 512
optimizer:
  lr: 0.2
trainer:
  max_steps: 1500
  val_check_interval: 750
