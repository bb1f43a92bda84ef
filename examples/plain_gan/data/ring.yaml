_target_: ring_gan.Ring
modes: 8
spread: 0.1
count: 6400
batch_size: 128
