# @package _global_
# The keys that model=vq_transformer and model=maskgit share
defaults:
  - /model/_vqvae@first_stage.model
  - _self_

model:
  first_stage: null # a vqvae or vqgan run; null trains a VQ-VAE first, as first_stage below says
  layers: 4
  width: 128
  heads: 4
  dropout: 0.0
  condition: auto # none, class, paired, masked, low_resolution, vector or sparse; auto is class if there are labels
  condition_dropout: 0.1 # the share of training images shown without it, which guidance needs; schedulable
  vector_length: 2 # embeddings that a vector becomes
  density: 0.05 # the share of an image that a sparse condition gives in training; schedulable
  eval_density: 0.05 # and in validation and the test
  known_side: 1 # pixels along the side of each block that it gives
  judge: null # a network for feature_distance: a name on the hub, such as facebook/dinov2-small, or a classifier's run
  val_samples: 0 # the most that are drawn and judged in each validation
  test_samples: 1000 # and in the test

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
