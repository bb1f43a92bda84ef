# @package _global_
# ComplEx on CoDEx-S
defaults:
  - override /model: complex
  - override /data: codex_s

model:
  dim: 512
  n3: 0.008
  relation_prediction: 0.05
  negatives: 1024
data:
  batch_size: 512
optimizer:
  lr: 0.15
trainer:
  max_steps: 3000
  val_check_interval: 1500
