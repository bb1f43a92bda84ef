# @package _global_
defaults:
  - _self_
  - data: spirals
  - model: classifier
  - callbacks: default
  - logger: csv
  - trainer: default
  - paths: default
  - extras: default
  - hydra: default
  - experiment: null
  - hparams_search: null
  - optional local: default
  - debug: null

task_name: train
tags: [dev]
train: true
test: true
ckpt_path: null
seed: null
