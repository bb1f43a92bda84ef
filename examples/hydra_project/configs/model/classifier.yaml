_target_: src.models.classifier.Classifier
net:
  _target_: src.models.classifier.Perceptron
  classes: ${data.arms}
  width: 64
optimizer:
  _target_: torch.optim.Adam
  _partial_: true
  lr: 0.02
scheduler:
  _target_: torch.optim.lr_scheduler.ReduceLROnPlateau
  _partial_: true
  factor: 0.5
  patience: 1
