"""Many runs from one command: grids and searches, on this machine or on a cluster.

Read `sweeper.py` first: it hands jobs to a launcher, and records how they end. It has two subclasses.

- `lehr train -m` is `training.py`. `space.py` reads its arguments, `training_launchers.py` chooses its launcher, and
  `training_jobs.py` is what each job does.
- `hydra/sweeper=lehr`, in any Hydra application, is `application.py`. `application_jobs.py` is what each job does, and
  `reruns.py` gives the jobs their processes.

Both draw trials from Optuna in `search.py`, and run them with `launchers.py` or, through submitit, `scheduler.py`.
"""
