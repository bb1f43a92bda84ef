monitor:
  metric: val/loss # chooses the best checkpoint
  mode: min # min or max
