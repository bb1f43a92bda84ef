# @package _global_
# A small published BERT, pre-trained further on BANKING77's training questions
defaults:
  - override /model: bert
  - override /data: banking77_text

model:
  pretrained: google/bert_uncased_L-2_H-128_A-2
optimizer:
  lr: 0.0005
trainer:
  max_steps: 1500
  val_check_interval: 500
