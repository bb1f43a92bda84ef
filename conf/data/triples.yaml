# Your own graph
_target_: lehr.tasks.graph.data.Triples
path: ??? # one file, or a folder whose names mark the splits
val_fraction: 0.05 # held out, if there is no valid file
test_fraction: 0.05 # held out, if there is no test file
split_seed: 0 # apart from the run's seed, so that all seeds share one split
delimiter: null # null works these four out from the file; or tab, comma, semicolon, space, any character
header: null # true or false
columns: null # head, relation and tail, by name or by position from 0: [from,verb,to]
encoding: null # such as cp1251
split_names: null # whether names such as train and test mark splits; by default they do
quoting: null # whether quotes enclose cells; by default wherever the format says so
shuffled: false # a baseline: train on random triples with the same degrees
folds: null # for cross-validation, the number of folds
fold: null # the one that is held out, from 0
batch_size: 512 # training triples, for each process
eval_batch_size: 4096 # at most; a graph of many entities takes fewer, so that a batch stays short
val_sample: null # validation triples to rank, or all; by default a sample only where all would take long
num_workers: 0 # processes that prepare batches
