name: transe
seed: 0
run_dir: run
model:
  _target_: lehr.tasks.graph.TransE
  p: 1
  dim: 8
  loss: self_adversarial
  margin: 6.0
  temperature: 1.0
  negatives: 32
  side_choice: uniform
  filter_negatives: false
  shared_negatives: false
  anchor_negative: false
  reciprocal: false
  unit_norm: false
  init_range: null
  sparse: null
data:
  _target_: lehr.tasks.graph.data.Triples
  path: graph.tsv
  val_fraction: 0.05
  test_fraction: 0.05
  split_seed: 0
  delimiter: null
  header: null
  columns: null
  encoding: null
  batch_size: 28
  eval_batch_size: 4096
  num_workers: 0
optimizer:
  _target_: lehr.core.optimizers.Adam
  lr: 0.005
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.0
schedules:
  lr:
    _target_: lehr.core.schedules.WarmupCosine
    peak: 0.005
    finish: 0.0
    warmup_steps: 3
    total_steps: 14
monitor:
  metric: val/mrr
  mode: max
trainer:
  max_steps: 14
  max_epochs: null
  val_check_interval: 4
  log_every_n_steps: 4
  checkpoint_minutes: 10.0
  accelerator: cpu
  devices: 1
  num_nodes: 1
  threads: null
  precision: 32-true
  accumulate_grad_batches: 2
  gradient_clip_val: 0.1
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
    patience: 5
    min_delta: 0.0
  progress:
    _target_: lehr.callbacks.progress.Progress
    line_seconds: 15.0
  ema:
    _target_: lehr.callbacks.weight_average.WeightAverage
    decay: 0.99
  gradient_noise:
    _target_: lehr.callbacks.gradient_noise.GradientNoise
    std: 0.0001
    max_norm: 1.0
logger:
  _target_: lehr.runs.trackers.base.Tracker
