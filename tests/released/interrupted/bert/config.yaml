name: bert
seed: 0
run_dir: run
model:
  _target_: lehr.tasks.text.MaskedLanguageModel
  pretrained: null
  layers: 1
  width: 8
  heads: 1
  inner_width: 32
  positions: 16
  vocab_size: null
  norm_eps: 1.0e-12
  dropout: 0.1
  head_start: true
  attend_across_documents: true
  mask_rate: 0.15
  mask_share: 0.8
  random_share: 0.1
  selection: token
  mean_span: 3.0
  second_segment_only: false
  word_dropout: 0.0
  drop_to: unknown
  evaluate_as_trained: false
data:
  _target_: lehr.tasks.text.data.TextFiles
  path: text.txt
  field: text
  second_field: null
  val_fraction: 0.05
  test_fraction: 0.05
  delimiter: null
  encoding: null
  tokenizer: null
  vocab_size: 8000
  lowercase: true
  seq_len: 16
  pack: true
  eval_blocks: null
  batch_size: 6
  eval_batch_size: 64
  num_workers: 0
optimizer:
  _target_: lehr.core.optimizers.AdamW
  lr: 0.002
  betas:
  - 0.9
  - 0.98
  eps: 1.0e-08
  weight_decay: 0.01
schedules:
  lr:
    _target_: lehr.core.schedules.WarmupLinear
    peak: 0.002
    finish: 0.0
    warmup_steps: 100
    total_steps: 14
monitor:
  metric: val/loss
  mode: min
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
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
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
