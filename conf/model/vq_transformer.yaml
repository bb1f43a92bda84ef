# @package _global_
# A transformer that generates images as the codes of a VQ-VAE
defaults:
  - /data: glyphs
  - /optimizer: adamw
  - /schedule@schedules.lr: warmup_linear
  - /optimizer@first_stage.optimizer: adam
  - /schedule@first_stage.schedules.lr: warmup_linear
  - _second_stage
  - _self_

name: vq_transformer
model:
  _target_: lehr.tasks.image.VQTransformer
  pkeep: 0.9 # the share of input codes that training leaves as they are; schedulable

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
