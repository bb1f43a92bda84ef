# @package _global_
# A conditional VAE that forecasts pedestrians
defaults:
  - /data: synthetic_crowd
  - /optimizer: adamw
  - /schedule@schedules.lr: cyclical
  - /schedule@schedules.kl_weight: sigmoid
  - _self_

name: trajectory
model:
  _target_: lehr.tasks.trajectory.TrajectoryForecaster
  classes: 20 # of the latent; each gives one forecast
  hidden: 64 # of the LSTM and the neighbour encoder
  width: 256 # of the decoder
  heads: 4 # of attention over the neighbours; 0 takes the largest of each feature
  central: true # class 0 is always the likeliest, and is trained on every window to have the least expected error
  step_correlation: 1.0 # at 1 a path counts as one observation, and at 0 each of its steps does
  kl_weight: 1.0 # schedulable; the sigmoid ends here
  kl_floor: 0.07 # nats of KL that are free
  information_weight: 1.0 # rewards mutual information between past and latent; schedulable
  best_weight: 200.0 # of the best forecast's error; at 0 the likelihood trains the means; schedulable
  final_weight: 0.5 # within that term, of the best final error beside the best mean error
  likeliest_weight: 50.0 # of the most likely forecast's error
  speed_range: 1.6 # training windows are rescaled by up to this factor either way
  noise: 0.05 # in a walker's metres: the largest deviation of the noise added to half the training histories
  shortening: 0.1 # the share of training histories that are given a late start and gaps
  neighbour_dropout: 0.2 # the share of neighbours that are left out in training
  kde_samples: 200 # for each window, behind kde_nll
  region_points: 400 # for each window, behind coverage_50 and coverage_90; 0 leaves them out
  miss_distance: 2.0 # metres from the true end, beyond which a forecast is a miss; null leaves the miss rates out

optimizer:
  lr: 0.003

trainer:
  max_steps: 2000
  val_check_interval: 500
  gradient_clip_val: 100.0

monitor:
  metric: val/min_ade
  mode: min
