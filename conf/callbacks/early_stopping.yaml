# Stop when the monitored metric no longer improves
early_stopping:
  _target_: lehr.callbacks.early_stopping.EarlyStopping
  patience: 5 # validations without improvement before stopping
  min_delta: 0.0 # the least gain that counts
