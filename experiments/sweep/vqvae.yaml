# @package _global_
# A search over the keys that matter most. Add data=, and fix a key by giving it a value.
defaults:
  - /sweep/_search@sweep
  - override /model: vqvae

sweep:
  params:
    optimizer.lr: tag(log,interval(0.0005,0.01))
    model.quantizer: ema,gradient,fsq
    model.code_dim: 4,8,16,32
    model.commitment_weight: tag(log,interval(0.02,1))
