# A moving average of the weights, for validation, test and export
ema:
  _target_: lehr.callbacks.weight_average.WeightAverage
  decay: 0.99 # it spans about 1 / (1 - decay) steps; schedulable as ema_decay
