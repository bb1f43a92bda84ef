# @package _global_
# How pkeep affects the samples, on a small transformer. Add model.first_stage=RUN, from vqvae_fashion_mnist.
defaults:
  - override /model: vq_transformer
  - override /data: fashion_mnist

sweep:
  cases:
    - model.pkeep=1.0
    - model.pkeep=0.9
    - model.pkeep=0.7
    - model.pkeep=0.5
    - model.pkeep=0.5 schedule@schedules.pkeep=linear schedules.pkeep.finish=1.0
  params:
    seed: 1,2,3
model:
  layers: 2
  width: 64
  test_samples: 2000
trainer:
  max_steps: 500
  val_check_interval: 500
