# @package _global_
# TransE on UMLS: L1, not reciprocal
defaults:
  - override /model: transe
  - override /data: umls
  - override /schedule@schedules.lr: linear

model:
  dim: 100
  negatives: 16
optimizer:
  lr: 0.02
trainer:
  max_steps: 1500
