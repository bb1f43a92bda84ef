# @package _global_
# A text classifier: one label, several labels or a number, for a text or a pair
defaults:
  - /data: python_topics
  - /optimizer: adamw
  - /schedule@schedules.lr: warmup_linear
  - _self_

name: text_classifier
model:
  _target_: lehr.tasks.text.TextClassifier
  pretrained: null # a name on the Hugging Face hub, a folder or a run of model=bert; it gives the tokenizer too
  revision: null # a branch, tag or commit on the hub; by default main. The run's config gets the commit
  pooling: null # mean, or first for the first token alone; by default mean
  dropout: 0.0
  label_smoothing: 0.0
  architecture: null # from scratch, bert; also modernbert, roberta, xlm-roberta and distilbert
  transformers_config: null # filled in with config.json for an architecture that runs through transformers
  layers: null # from scratch, 2
  width: null # from scratch, 128
  heads: null # from scratch, one for each 64 of the width
  inner_width: null # from scratch, 4 × width, or 8/3 × width for modernbert
  positions: null # from scratch, 512
  vocab_size: null # from scratch, the tokenizer's
  norm_eps: null # from scratch, 1e-12

optimizer:
  lr: 0.0001
  groups:
    - { match: encoder.output.*, lr: 0.005 } # the layer that gives the labels starts from nothing

schedules:
  lr:
    warmup_steps: 30

trainer:
  max_steps: 300
  val_check_interval: 50
  gradient_clip_val: 1.0

monitor:
  metric: val/loss
  mode: min
