# @package _global_
# ComplEx on FB15k-237
defaults:
  - override /model: complex
  - override /data: fb15k237

model:
  dim: 256
  n3: 0.06
  relation_prediction: 1.0
  negatives: 8192
  hard_negatives: 32
  sparse: true
data:
  batch_size: 1024
optimizer:
  lr: 0.2
trainer:
  max_steps: 11000
  val_check_interval: 2750
