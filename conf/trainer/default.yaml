# One process, on a GPU if there is one. Any other argument of Trainer may be added.
max_steps: 1000 # optimizer steps; 0 evaluates without training
max_epochs: null # if given, it replaces max_steps
val_check_interval: 250 # optimizer steps between validations; the last step always validates
log_every_n_steps: 50
checkpoint_minutes: 10 # also save this long after the latest checkpoint
accelerator: auto # auto, cpu or gpu; a GPU is NVIDIA's (cuda) or a Mac's (mps)
devices: 1 # processes on each node
num_nodes: 1 # more than one are started with torchrun or srun
threads: null # for each process; by default the cores are shared out
precision: 32-true # or any other of Lightning's, such as bf16-mixed
deterministic: null # true refuses operations that do not repeat, warn allows them, false is fastest; null is true, but warn on a Mac's GPU
accumulate_grad_batches: 1 # batches in an optimizer step
gradient_clip_val: null # the largest L2 norm of the whole gradient
detect_anomaly: false # name the operation whose backward pass gave NaN; slow
profile: false # write the time spent in each hook to the run's fit-profile.txt
