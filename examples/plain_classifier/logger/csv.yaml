csv:
  _target_: pytorch_lightning.loggers.CSVLogger
