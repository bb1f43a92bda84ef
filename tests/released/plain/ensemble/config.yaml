name: mlp
seed: 0
run_dir: run
model:
  _target_: moons.Classifier
  network:
    _target_: torch.nn.Sequential
    _args_:
    - _target_: torch.nn.Linear
      in_features: 2
      out_features: 4
    - _target_: torch.nn.ReLU
    - _target_: torch.nn.Dropout
      p: 0.1
    - _target_: torch.nn.Linear
      in_features: 4
      out_features: 2
  optimizer:
    _target_: torch.optim.AdamW
    _partial_: true
    lr: 0.01
data:
  _target_: moons.Moons
  count: 160
  noise: 0.15
  batch_size: 32
optimizer: null
schedules: {}
monitor:
  metric: null
  mode: min
trainer:
  max_steps: 14
  max_epochs: null
  val_check_interval: null
  log_every_n_steps: 1
  checkpoint_minutes: 10.0
  accelerator: cpu
  devices: auto
  num_nodes: 1
  threads: null
  precision: 32-true
  accumulate_grad_batches: 1
  gradient_clip_val: null
  detect_anomaly: false
  profile: false
  deterministic: null
callbacks:
  throughput:
    _target_: lehr.callbacks.resources.Throughput
  memory:
    _target_: lehr.callbacks.resources.PeakMemory
  gradient_norm:
    _target_: lehr.callbacks.gradients.GradientNorm
  early_stopping:
    _target_: lehr.callbacks.early_stopping.EarlyStopping
    patience: null
    min_delta: 0.0
  progress:
    _target_: lehr.callbacks.progress.Progress
    line_seconds: 15.0
  ensemble:
    _target_: lehr.callbacks.ensemble.BatchEnsemble
    members: 4
    layers:
    - '*'
    labels: null
logger:
  _target_: lehr.loggers.base.RunLogger
