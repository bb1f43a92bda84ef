_target_: spirals.Spirals
arms: 3
count: 1000
batch_size: 100
