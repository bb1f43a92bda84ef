# The same path as slurm, on this machine: for trying a sweep before it goes to a cluster
executor: local
n_jobs: 1 # submitted at a time
timeout_min: 240
