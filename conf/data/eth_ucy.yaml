# ETH (Pellegrini et al. 2009) and UCY (Lerner et al. 2007), split as in Gupta et al. 2018
_target_: lehr.tasks.trajectory.data.EthUcy
scene: zara1 # to test on: eth, hotel, univ, zara1 or zara2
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
