# @package _global_
# A search over the keys that matter most. Add data=, and fix a key by giving it a value.
# Add model.first_stage=RUN too, or every trial trains a first stage of its own.
defaults:
  - /sweep/_search@sweep
  - override /model: vq_transformer

sweep:
  params:
    optimizer.lr: tag(log,interval(0.0005,0.01))
    model.layers: range(2,7)
    model.pkeep: interval(0.5,1)
    model.dropout: 0.0,0.1
