# CoDEx-S (Safavi and Koutra 2020)
_target_: lehr.tasks.graph.data.Benchmark
name: codex_s
batch_size: 512 # training triples, for each process
eval_batch_size: 4096
num_workers: 0 # processes that prepare batches
