_target_: ring_gan.GAN
latent: 2
width: 64
lr: 0.002
