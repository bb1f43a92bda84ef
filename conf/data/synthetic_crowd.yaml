# A simulated crowd, made on the spot
_target_: lehr.tasks.trajectory.data.SyntheticCrowd
steps: 3000 # of 0.4 s
observed: 8 # steps seen, the present among them
predicted: 12 # steps forecast
min_observed: null # also take windows in which only this many of the steps were seen
neighbours: 8 # the most that the model sees
radius: 5.0 # metres within which a person is a neighbour
folds: null # for cross-validation, the number of folds
fold: null # the one that is held out, from 0
batch_size: 256 # training windows, for each process
eval_batch_size: 256
num_workers: 0 # processes that prepare batches
