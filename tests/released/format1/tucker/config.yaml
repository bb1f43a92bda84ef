name: tucker
seed: 0
run_dir: run
model:
  _target_: lehr.tasks.graph.TuckER
  dropout: 0.2
  dim: 8
  loss: sampled_softmax
  margin: 6.0
  temperature: 1.0
  negatives: 256
  side_choice: uniform
  filter_negatives: false
  shared_negatives: true
  anchor_negative: true
  reciprocal: true
  unit_norm: false
  init_range: null
  sparse: null
  n3: 0.0
  relation_prediction: 0.0
  relation_dim: 16
  hard_negatives: null
  frequency_baseline: true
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
  quoting: null
  split_names: null
  batch_size: 28
  eval_batch_size: 4096
  num_workers: 0
  val_sample: null
  shuffled: false
  folds: null
  fold: null
optimizer:
  _target_: lehr.core.optimizers.Adam
  lr: 0.01
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.0
schedules:
  lr:
    _target_: lehr.core.schedules.Linear
    start: 0.01
    finish: 0.0
    total_steps: 2
monitor:
  metric: val/mrr
  mode: max
trainer:
  max_steps: 2
  max_epochs: null
  val_check_interval: 250
  log_every_n_steps: 50
  checkpoint_minutes: 10.0
  accelerator: cpu
  devices: 1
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
logger:
  _target_: lehr.loggers.base.RunLogger
