# @package _global_
# BERT: masked language modelling, from scratch or from a published checkpoint
defaults:
  - /data: python_docs
  - /optimizer: adamw
  - /schedule@schedules.lr: warmup_linear
  - _self_

name: bert
model:
  _target_: lehr.tasks.text.MaskedLanguageModel
  pretrained: null # a name on the Hugging Face hub, a folder or a run; it gives the weights, the sizes and the tokenizer
  revision: null # a branch, tag or commit on the hub; by default main. The run's config gets the commit
  architecture: null # from scratch, bert; also modernbert, roberta, xlm-roberta and distilbert
  transformers_config: null # filled in with config.json for an architecture that runs through transformers
  layers: null # from scratch, 2
  width: null # from scratch, 128
  heads: null # from scratch, one for each 64 of the width
  inner_width: null # from scratch, 4 × width, or 8/3 × width for modernbert
  positions: null # from scratch, 512
  vocab_size: null # from scratch, the tokenizer's
  norm_eps: null # from scratch, 1e-12
  dropout: 0.0
  head_start: true # from scratch, start positions as sinusoids and the output bias as log word frequencies
  attend_across_documents: true # within a packed block
  mask_rate: 0.15 # the share of tokens to predict; schedulable
  mask_share: 0.8 # of those, the share that become [MASK]
  random_share: 0.1 # and that become a random token; the rest stay
  selection: token # token, word or span
  mean_span: 3.0 # words
  second_segment_only: false # for pairs: predict only in the second text
  word_dropout: 0.0 # the share of the other words that are replaced, and not predicted; schedulable
  drop_to: unknown # unknown or random
  evaluate_as_trained: false # by default every run is measured with the same 15% token masks

optimizer:
  lr: 0.002
  betas: [0.9, 0.98]

trainer:
  max_steps: 600
  val_check_interval: 150
  gradient_clip_val: 1.0

monitor:
  metric: val/loss
  mode: min
