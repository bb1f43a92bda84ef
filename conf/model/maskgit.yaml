# @package _global_
# MaskGIT: a transformer that draws all of an image's codes in a few passes, and fills regions
defaults:
  - /data: glyphs
  - /optimizer: adamw
  - /schedule@schedules.lr: warmup_linear
  - /optimizer@first_stage.optimizer: adam
  - /schedule@first_stage.schedules.lr: warmup_linear
  - _second_stage
  - _self_

name: maskgit
model:
  _target_: lehr.tasks.image.MaskGIT
  mask_rate: 0.64 # the mean share of codes that training masks; schedulable
  passes: 8 # in which an image is drawn
  noise: 4.5 # on the confidence by which a pass keeps codes; more gives more varied images
  guidance: 1.0 # 1 is none, and more follows the condition more closely; schedulable

optimizer:
  lr: 0.004
  betas: [0.9, 0.95]
schedules:
  lr:
    warmup_steps: 40
trainer:
  max_steps: 800
  val_check_interval: 200
  gradient_clip_val: 1.0
