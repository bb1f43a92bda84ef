# @package _global_
task_name: debug
callbacks: null
logger: null
trainer:
  max_epochs: 1
  detect_anomaly: true
