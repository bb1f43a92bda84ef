# World geography, embedded; from GeoNames and CLDR
_target_: lehr.tasks.graph.data.Geography
batch_size: 512 # training triples, for each process
eval_batch_size: 4096
num_workers: 0 # processes that prepare batches
