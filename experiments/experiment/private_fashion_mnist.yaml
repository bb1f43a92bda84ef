# @package _global_
# DP-SGD at ε = 3 and δ = 1e-5, with the network and settings of Tramèr and Boneh (2021)
defaults:
  - override /model: image_classifier
  - override /data: fashion_mnist
  - override /optimizer: sgd
  - override /callbacks: [default, privacy]

model:
  network: tanh
  width: 16
callbacks:
  privacy:
    epsilon: 3.0
    max_norm: 0.1
data:
  batch_size: 256 # with the accumulation, 2,048 a step on average
optimizer:
  lr: 8.0 # it falls to 0, so its mean is their constant 4
  momentum: 0.9
schedules:
  lr:
    warmup_steps: 10
trainer:
  accumulate_grad_batches: 8
  max_steps: 1120 # 40 epochs
  val_check_interval: 280
monitor:
  metric: null # the last checkpoint counts, so no choice is made on data without noise
