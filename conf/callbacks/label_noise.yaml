# Wrong training labels, and how many of them get memorised
label_noise:
  _target_: lehr.callbacks.label_noise.LabelNoise
  share: null # of the labels that become another class; 0.2 unless there is a matrix
  matrix: null # for each true class, a row with the probability of each given one
  inputs: null # their name or place in a batch; by default the first part
  labels: null # by default labels, targets, y, or the second of a pair
