# @package _global_
# A small convolutional network that gives an image its class
defaults:
  - /data: glyphs
  - /optimizer: adamw
  - /schedule@schedules.lr: warmup_linear
  - _self_

name: image_classifier
model:
  _target_: lehr.tasks.image.ImageClassifier
  network: standard # or tanh, a far smaller one for private training
  width: 32 # channels of the first stage
  stages: 3 # each has half the side and twice the channels of the one before
  dropout: 0.0 # before the last layer
  label_smoothing: 0.0
  flip: false # whether training images are mirrored at random
  shift: 0 # the most pixels by which they are moved

optimizer:
  lr: 0.003
schedules:
  lr:
    warmup_steps: 50
trainer:
  max_steps: 800
  val_check_interval: 200

monitor:
  metric: val/loss
  mode: min
