monitor:
  metric: null # any logged name; by default a ModelCheckpoint's, and without one the last checkpoint is the best
  mode: null # min or max; by default that of a callback which watches the same metric, or min
