name: WithMetrics
seed: 0
lr: 0.05
scheduler: null
sync_dist: false
trainer:
  max_epochs: -1
  max_steps: 14
monitor:
  metric: null
  mode: min
