# @package _global_
# RotatE on CoDEx-S
defaults:
  - override /model: rotate
  - override /data: codex_s

model:
  dim: 256
  temperature: 0.5
  negatives: 1024
data:
  batch_size: 512
optimizer:
  lr: 0.03
trainer:
  max_steps: 1000
  val_check_interval: 500
