# Jobs on this machine
n_jobs: 1 # side by side; the cores are shared out among them
