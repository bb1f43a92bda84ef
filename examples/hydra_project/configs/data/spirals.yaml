_target_: src.data.spirals.Spirals
count: 1500
arms: 3
batch_size: 64
num_workers: 0
