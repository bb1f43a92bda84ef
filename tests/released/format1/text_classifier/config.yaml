name: text_classifier
seed: 0
run_dir: run
model:
  _target_: lehr.tasks.text.TextClassifier
  pretrained: null
  revision: null
  pooling: null
  dropout: 0.1
  label_smoothing: 0.0
  architecture: null
  transformers_config: null
  layers: 1
  width: 8
  heads: 1
  inner_width: 32
  positions: 16
  vocab_size: null
  norm_eps: 1.0e-12
data:
  _target_: lehr.tasks.text.labelled_sources.LabelledFiles
  path: labelled.csv
  field: null
  second_field: null
  label_field: null
  label_separator: null
  kind: null
  test_fraction: 0.1
  delimiter: null
  header: null
  encoding: null
  quoting: null
  split_names: null
  tokenizer: null
  revision: null
  vocab_size: 8000
  lowercase: true
  seq_len: 16
  val_fraction: 0.1
  split_seed: 0
  examples_per_label: null
  batch_size: 6
  eval_batch_size: 128
  num_workers: 0
  folds: null
  fold: null
optimizer:
  _target_: lehr.core.optimizers.AdamW
  lr: 0.0001
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.01
  groups:
  - match:
    - encoder.output.*
    lr: 0.005
schedules:
  lr:
    _target_: lehr.core.schedules.WarmupLinear
    peak: 0.0001
    finish: 0.0
    warmup_steps: 30
    total_steps: 2
monitor:
  metric: val/loss
  mode: min
trainer:
  max_steps: 2
  max_epochs: null
  val_check_interval: 50
  log_every_n_steps: 50
  checkpoint_minutes: 10.0
  accelerator: cpu
  devices: 1
  num_nodes: 1
  threads: null
  precision: 32-true
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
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
