# @package _global_
# A search over the keys that matter most. Add data=, and fix a key by giving it a value.
defaults:
  - /sweep/_search@sweep
  - override /model: trajectory

sweep:
  params:
    optimizer.lr: tag(log,interval(0.0005,0.01))
    model.width: 128,256,384
    model.best_weight: tag(log,interval(50,800))
    model.speed_range: interval(1,2)
    model.noise: interval(0,0.1)
