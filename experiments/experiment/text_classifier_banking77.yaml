# @package _global_
# all-MiniLM-L6-v2, fine-tuned on BANKING77's intents
defaults:
  - override /model: text_classifier
  - override /data: banking77

model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
  dropout: 0.1
  label_smoothing: 0.1
data:
  val_fraction: 0.02
schedules:
  lr:
    warmup_steps: 100
trainer:
  max_steps: 1700
  val_check_interval: 1700 # only at the end: so few questions cannot tell checkpoints apart
monitor:
  metric: val/accuracy
  mode: max
