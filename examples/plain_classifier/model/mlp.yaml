_target_: moons.Classifier
network:
  _target_: torch.nn.Sequential
  _args_:
    - {_target_: torch.nn.Linear, in_features: 2, out_features: 64}
    - {_target_: torch.nn.ReLU}
    - {_target_: torch.nn.Dropout, p: 0.1}
    - {_target_: torch.nn.Linear, in_features: 64, out_features: 2}
optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 0.01
