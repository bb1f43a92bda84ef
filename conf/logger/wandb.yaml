# Weights & Biases: online when logged in, otherwise offline
_target_: lehr.loggers.wandb.WandbLogger
project: null # by default that of WANDB_PROJECT or W&B's settings file, or "lehr"
entity: null # by default that of WANDB_ENTITY or W&B's settings file, or your own
name: null # by default the model and the run's folder
group: null
tags: [] # each of 1 to 64 characters
notes: null
mode: auto # auto, online or offline; auto follows WANDB_MODE, `wandb offline` and `wandb disabled`
shared_folder: false # keep wandb/ beside the run's folder, not in it; a sweep sets this
artifact: false # send the best checkpoint too, when the run ends
