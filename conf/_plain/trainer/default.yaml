# For a plain LightningModule: Lightning's own defaults. Any other argument of Trainer may be added.
max_steps: -1 # optimizer steps; -1 sets no limit
max_epochs: null # with no limit at all, Lightning takes 1,000
val_check_interval: null # optimizer steps between validations, or a share of an epoch; null validates after each
log_every_n_steps: 50
checkpoint_minutes: 10 # also save this long after the latest checkpoint
accelerator: auto # auto, cpu or gpu; a GPU is NVIDIA's (cuda) or a Mac's (mps)
devices: auto # processes on each node; auto is one for each GPU
num_nodes: 1 # more than one are started with torchrun or srun
threads: null # for each process; by default the cores are shared out
precision: 32-true
deterministic: null # true refuses operations that do not repeat, warn allows them, false is fastest; null is true, but warn on a Mac's GPU
accumulate_grad_batches: 1 # batches in an optimizer step
gradient_clip_val: null # the largest L2 norm of the whole gradient
detect_anomaly: false # name the operation whose backward pass gave NaN; slow
profile: false # write the time spent in each hook to the run's fit-profile.txt
