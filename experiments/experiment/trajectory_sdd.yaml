# @package _global_
# Stanford Drone, with errors in metres and in pixels
defaults:
  - override /model: trajectory
  - override /data: sdd
  - override /schedule@schedules.lr: warmup_cosine

model:
  best_weight: 400
  final_weight: 0.8
  likeliest_weight: 100
  speed_range: 1.3
data:
  radius: 10.0
optimizer:
  weight_decay: 0.3
trainer:
  max_steps: 3000
  val_check_interval: 1500
  gradient_clip_val: 200.0
