name: vqvae
seed: 0
run_dir: run
model:
  _target_: lehr.tasks.image.VQVAE
  codebook_size: 16
  quantizer: ema
  code_dim: 16
  downsample: 4
  width: 4
  blocks: 0
  commitment_weight: 0.25
  decay: 0.95
  revive_below: 0.1
  judge: null
  val_samples: 0
  test_samples: 1000
data:
  _target_: lehr.tasks.image.data.ImageFiles
  path: shapes.npz
  channels: null
  sources: null
  vectors: null
  val_fraction: 0.05
  test_fraction: 0.05
  split_seed: 0
  split_names: null
  value_range: null
  size: 8
  noise: null
  noise_level: 0.1
  patch_size: null
  train_images: null
  batch_size: 8
  eval_batch_size: 256
  num_workers: 0
  folds: null
  fold: null
optimizer:
  _target_: lehr.core.optimizers.Adam
  lr: 0.004
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.0
schedules:
  lr:
    _target_: lehr.core.schedules.WarmupLinear
    peak: 0.004
    finish: 0.0
    warmup_steps: 30
    total_steps: 3
monitor:
  metric: val/psnr
  mode: max
trainer:
  max_steps: 3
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
