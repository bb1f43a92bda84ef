# @package _global_
# pkeep where it should help: 500 images, each seen 128 times, and the last checkpoint. Add model.first_stage=RUN.
defaults:
  - override /model: vq_transformer
  - override /data: fashion_mnist

sweep:
  params:
    model.pkeep: 1.0,0.9,0.7,0.5
    seed: 1,2,3
data:
  train_images: 500
model:
  layers: 2
  width: 64
  judge: facebook/dinov2-small
trainer:
  max_steps: 1000
  val_check_interval: 1000
