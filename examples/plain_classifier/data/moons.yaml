_target_: moons.Moons
count: 2000
noise: 0.15
batch_size: 32
