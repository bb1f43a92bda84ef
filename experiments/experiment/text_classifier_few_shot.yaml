# @package _global_
# A small published BERT, fine-tuned on ten examples of each of BANKING77's intents
defaults:
  - override /model: text_classifier
  - override /data: banking77

model:
  pretrained: google/bert_uncased_L-2_H-128_A-2
  label_smoothing: 0.1
data:
  examples_per_label: 10
  split_seed: ${seed} # which ten are drawn matters more than their order
optimizer:
  lr: 0.0005
trainer:
  max_steps: 240
  val_check_interval: 240 # only at the end: choosing a checkpoint would take more labels than there are
monitor:
  metric: val/accuracy
  mode: max
