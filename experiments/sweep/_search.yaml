# The keys that every search has
sampler: tpe # tpe, random or grid
trials: 30 # the budget; null for no limit
minutes: null # start no trial after this long
seed: 0 # of the sampler
seeds: 1 # judge a trial by its mean over this many runs, from the config's seed up
pruning: true # end a trial that is below the median of finished ones at a validation
startup_trials: 5 # drawn at random, and never pruned
params: {} # KEY: 1,2,3 or range(1,9) or interval(0,1) or tag(log,interval(1e-4,1)) or int(interval(1,8))
