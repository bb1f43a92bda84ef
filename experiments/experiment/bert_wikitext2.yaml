# @package _global_
# A masked language model from scratch on WikiText-2, with BERT's uncased vocabulary, ModernBERT's block and Muon
defaults:
  - override /model: bert
  - override /data: wikitext2
  - override /optimizer: muon

model:
  architecture: ${lehr.unless:${model.pretrained},modernbert} # a published model brings its own
  layers: ${lehr.unless:${model.pretrained},4}
data:
  tokenizer: google/bert_uncased_L-2_H-128_A-2
  seq_len: 64
optimizer:
  lr: 0.006
schedules:
  lr:
    warmup_steps: 200
trainer:
  max_steps: 3500
  val_check_interval: 1750
