name: trajectory
seed: 0
run_dir: run
model:
  _target_: lehr.tasks.trajectory.TrajectoryForecaster
  classes: 20
  hidden: 4
  width: 4
  kl_weight: 1.0
  kl_floor: 0.07
  information_weight: 1.0
  best_weight: 200.0
  final_weight: 0.5
  likeliest_weight: 50.0
  speed_range: 1.6
  noise: 0.05
  shortening: 0.1
  kde_samples: 200
data:
  _target_: lehr.tasks.trajectory.data.TrackFiles
  path: tracks.txt
  frame_step: null
  fps: null
  step_seconds: 0.4
  unit: null
  val_fraction: 0.15
  test_fraction: 0.15
  delimiter: null
  header: null
  columns: null
  encoding: null
  observed: 8
  predicted: 12
  min_observed: null
  neighbours: 8
  radius: 5.0
  batch_size: 30
  eval_batch_size: 256
  num_workers: 0
optimizer:
  _target_: lehr.core.optimizers.AdamW
  lr: 0.003
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.01
schedules:
  lr:
    _target_: lehr.core.schedules.Cyclical
    low: 0.0003
    high: 0.003
    stepsize: 250
    decay: 1.0
  kl_weight:
    _target_: lehr.core.schedules.Sigmoid
    start: 0.0
    finish: 1.0
    center_step: 400.0
    steps_lo_to_hi: 100.0
monitor:
  metric: val/min_ade
  mode: min
trainer:
  max_steps: 2
  max_epochs: null
  val_check_interval: 500
  log_every_n_steps: 50
  checkpoint_minutes: 10.0
  accelerator: cpu
  devices: 1
  num_nodes: 1
  threads: null
  precision: 32-true
  accumulate_grad_batches: 1
  gradient_clip_val: 100.0
  detect_anomaly: false
  profile: false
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
logger:
  _target_: lehr.runs.trackers.base.Tracker
