# @package _global_
# One recipe for all five scenes: add data.scene=eth, hotel, univ, zara1 or zara2
defaults:
  - override /model: trajectory
  - override /data: eth_ucy
  - override /optimizer: muon
  - override /schedule@schedules.lr: warmup_cosine

model:
  kl_weight: 1.5
  best_weight: 400
  final_weight: 0.8
  likeliest_weight: 200
data:
  neighbours: 16
optimizer:
  weight_decay: 0.3
trainer:
  max_steps: 2000
  val_check_interval: 1000
  gradient_clip_val: 200.0
