# Weights & Biases: online when logged in, otherwise offline
_target_: lehr.loggers.wandb.WandbLogger
project: null # by default WANDB_PROJECT, or "lehr"
entity: null # by default your own
name: null # by default the model and the run's folder
group: null
tags: []
notes: null
mode: auto # auto, online or offline; auto follows WANDB_MODE if that is set
shared_folder: false # keep wandb/ beside the run's folder, not in it; a sweep sets this
