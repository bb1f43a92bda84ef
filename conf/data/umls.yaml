# UMLS: biomedical concepts (U.S. National Library of Medicine)
_target_: lehr.tasks.graph.data.Benchmark
name: umls
batch_size: 512 # training triples, for each process
eval_batch_size: 4096
num_workers: 0 # processes that prepare batches
