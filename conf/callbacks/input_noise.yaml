# Noise on training inputs, for a model that lehr eval certify=DIR will smooth
input_noise:
  _target_: lehr.callbacks.input_noise.InputNoise
  kind: gaussian # or discrete
  level: 0.25 # the deviation, or the probability that a number is redrawn
  values: null # for discrete noise, how many there are from 0 to 1; by default 2
  inputs: null # their name or place in a batch; by default the first part
