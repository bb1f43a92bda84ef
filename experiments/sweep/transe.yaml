# @package _global_
# A search over the keys that matter most. Add data=, and fix a key by giving it a value.
defaults:
  - /sweep/_search@sweep
  - override /model: transe

sweep:
  params:
    optimizer.lr: tag(log,interval(0.0005,0.05))
    model.dim: 32,64,128
    model.margin: interval(1,12)
    model.negatives: tag(log,int(interval(4,64)))
    model.loss: margin,self_adversarial,cross_entropy
