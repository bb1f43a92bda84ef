# BatchEnsemble: several classifiers that share their weights, apart from rank-one factors
ensemble:
  _target_: lehr.callbacks.ensemble.BatchEnsemble
  members: 4
  layers: ["*"] # patterns for the linear and convolutional layers in which they differ
  labels: null # their name or place in a batch; by default labels, targets, y, or the second of a pair
