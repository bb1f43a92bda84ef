# @package _global_
# One recipe for all five scenes: add data.scene=eth, hotel, univ, zara1 or zara2
defaults:
  - override /model: trajectory
  - override /data: eth_ucy
  - override /schedule@schedules.lr: warmup_cosine

model:
  final_weight: 0.8
  likeliest_weight: 60
optimizer:
  weight_decay: 0.3
trainer:
  max_steps: 3000
  val_check_interval: 1500
