defaults:
  - _self_
  - _monitor
  - trainer: default
  - callbacks: default
  - logger: wandb
  - model: transe
  - experiment: null
  - sweep: null
  - launcher: null
  - debug: null

seed: 0 # decides the initial weights, the order of batches and every random draw in training
run_dir: null # by default runs/MODEL/TIME-ID; the same config on an existing run resumes it
name: ??? # the model's name in folders and loggers; by default its file's
schedules: {}
