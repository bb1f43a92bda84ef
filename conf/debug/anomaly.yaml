# @package _global_
# Find the operation whose backward pass gives NaN
defaults:
  - override /logger: none

trainer:
  detect_anomaly: true
