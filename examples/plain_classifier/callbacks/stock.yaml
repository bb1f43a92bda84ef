top:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: val/accuracy
  mode: max
  save_top_k: 2
patience:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val/accuracy
  mode: max
  patience: 3
