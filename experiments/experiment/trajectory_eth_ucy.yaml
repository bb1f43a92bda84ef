# @package _global_
# One recipe for all five scenes: add data.scene=eth, hotel, univ, zara1 or zara2
defaults:
  - override /model: trajectory
  - override /data: eth_ucy
  - override /schedule@schedules.lr: warmup_cosine

trainer:
  max_steps: 6000
  val_check_interval: 1000
