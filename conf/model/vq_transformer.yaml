# @package _global_
# A transformer that generates images as the codes of a VQ-VAE
defaults:
  - /data: glyphs
  - /optimizer: adamw
  - /schedule@schedules.lr: warmup_linear
  - /model/_vqvae@first_stage.model
  - /optimizer@first_stage.optimizer: adam
  - /schedule@first_stage.schedules.lr: warmup_linear
  - _self_

name: vq_transformer
model:
  _target_: lehr.tasks.image.VQTransformer
  first_stage: null # a vqvae run; null trains one first, as first_stage below says
  layers: 4
  width: 128
  heads: 4
  dropout: 0.0
  pkeep: 0.9 # the share of input codes that training leaves as they are; schedulable
  condition: auto # none, class, paired, masked, low_resolution or vector; auto is class if there are labels
  condition_dropout: 0.1 # the share of training images shown without it, which guidance needs; schedulable
  vector_length: 2 # embeddings that a vector becomes
  test_samples: 1000 # the most that are drawn for pixel_frechet_distance

optimizer:
  lr: 0.004
  betas: [0.9, 0.95]
schedules:
  lr:
    warmup_steps: 40
trainer:
  max_steps: 600
  val_check_interval: 200
  gradient_clip_val: 1.0

monitor:
  metric: val/loss
  mode: min

first_stage:
  name: vqvae
  optimizer:
    lr: 0.004
  schedules:
    lr:
      warmup_steps: 30
  trainer:
    max_steps: 500
    val_check_interval: 250
    gradient_clip_val: null
  monitor:
    metric: val/psnr
    mode: max
