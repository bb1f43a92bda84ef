# @package _global_
# BERT from scratch on WikiText-2, with BERT's uncased vocabulary
defaults:
  - override /model: bert
  - override /data: wikitext2

data:
  tokenizer: google/bert_uncased_L-2_H-128_A-2
  seq_len: 64
schedules:
  lr:
    warmup_steps: 200
trainer:
  max_steps: 3500
  val_check_interval: 1750
