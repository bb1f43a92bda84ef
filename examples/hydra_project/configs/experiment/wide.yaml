# @package _global_
defaults:
  - override /model: classifier

tags: [spirals, wide]
seed: 12345
model:
  net:
    width: 128
trainer:
  gradient_clip_val: 0.5
logger:
  wandb:
    group: wide
