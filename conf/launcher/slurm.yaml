# Jobs on Slurm, through Hydra's submitit launcher, whose other keys work too. A requeued job resumes.
executor: slurm
n_jobs: null # submitted at a time; by default all of a grid, and 4 of a search
timeout_min: 240
max_num_timeout: 20 # requeue a job this often when it runs out of time
signal_delay_s: 120 # the warning that a job gets, in which it saves
cpus_per_task: 4
gpus_per_node: null
mem_gb: 16
partition: null
account: null
array_parallelism: 32
