# WN18RR (Dettmers et al. 2018)
_target_: lehr.tasks.graph.data.Benchmark
name: wn18rr
shuffled: false # a baseline: train on random triples with the same degrees
folds: null # for cross-validation, the number of folds
fold: null # the one that is held out, from 0
batch_size: 512 # training triples, for each process
eval_batch_size: 4096 # at most; a graph of many entities takes fewer, so that a batch stays short
val_sample: null # validation triples to rank, or all; by default a sample only where all would take long
num_workers: 0 # processes that prepare batches
