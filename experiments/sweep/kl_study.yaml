# @package _global_
# How the KL weight's schedule affects the use of the latent, and the error
defaults:
  - override /model: trajectory
  - override /data: eth_ucy

sweep:
  cases:
    - schedule@schedules.kl_weight=constant
    - schedule@schedules.kl_weight=sigmoid
    - schedule@schedules.kl_weight=cyclical_ramp
  params:
    seed: 1,2,3
trainer:
  max_steps: 1000
  val_check_interval: 1000
