# Progress, speed, memory and the gradient's norm. Set one to null to drop it.
throughput:
  _target_: lehr.callbacks.resources.Throughput
memory:
  _target_: lehr.callbacks.resources.PeakMemory
gradient_norm:
  _target_: lehr.callbacks.gradients.GradientNorm
early_stopping:
  _target_: lehr.callbacks.early_stopping.EarlyStopping
  patience: null # validations without improvement before stopping; null never stops
  min_delta: 0.0 # the least gain that counts
progress:
  _target_: lehr.callbacks.progress.Progress
  line_seconds: 15 # between plain lines, when not on a terminal
