# @package _global_
# Time each hook over 100 steps
defaults:
  - override /logger: none

trainer:
  max_steps: 100
  max_epochs: null
  profile: true
