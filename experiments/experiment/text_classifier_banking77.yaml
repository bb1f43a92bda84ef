# @package _global_
# all-MiniLM-L6-v2, fine-tuned on BANKING77's intents
defaults:
  - override /model: text_classifier
  - override /data: banking77

model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
  dropout: 0.1
  label_smoothing: 0.1
schedules:
  lr:
    warmup_steps: 100
trainer:
  max_steps: 1200
  val_check_interval: 600
monitor:
  metric: val/accuracy
  mode: max
