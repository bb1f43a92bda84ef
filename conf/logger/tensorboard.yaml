# TensorBoard event files, in the run's tensorboard/ folder
_target_: lehr.loggers.tensorboard.TensorBoardLogger
