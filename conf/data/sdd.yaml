# Stanford Drone (Robicquet et al. 2016), in TrajNet's split; errors are given in metres and in pixels
_target_: lehr.tasks.trajectory.stanford_drone.StanfordDrone
unit: m # what the model sees: m, or px without each camera's scale
observed: 8 # steps seen, the present among them
predicted: 12 # steps forecast
min_observed: null # also take windows in which only this many of the steps were seen
neighbours: 8 # the most that the model sees
radius: 5.0 # metres within which a person is a neighbour; with unit=px, a walker's metres
folds: null # for cross-validation, the number of folds
fold: null # the one that is held out, from 0
batch_size: 256 # training windows, for each process
eval_batch_size: 256
num_workers: 0 # processes that prepare batches
