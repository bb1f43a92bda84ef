monitor:
  metric: null # any logged name; by default a ModelCheckpoint's, and without one the last checkpoint is the best
  mode: min # min or max
