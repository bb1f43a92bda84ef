# @package _global_
# A search over the keys that matter most. Add data=, and fix a key by giving it a value.
defaults:
  - /sweep/_search@sweep
  - override /model: bert

sweep:
  params:
    optimizer.lr: tag(log,interval(0.0003,0.005))
    optimizer.weight_decay: tag(log,interval(0.001,0.3))
    model.mask_rate: interval(0.1,0.4)
    model.dropout: 0.0,0.1
