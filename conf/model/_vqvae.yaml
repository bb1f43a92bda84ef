# The VQ-VAE's keys, shared by model=vqvae, model=vqgan and the first stage of the generators
_target_: lehr.tasks.image.VQVAE
codebook_size: 256
quantizer: ema # ema (moving averages, with revival), gradient, or fsq (finite scalars)
code_dim: 16 # of a codebook vector; fsq sets its own
downsample: 4 # pixels along the side of a code
width: 64 # channels
blocks: 2 # residual blocks, in the encoder and in the decoder
commitment_weight: 0.25 # holds the encoder to its codes; schedulable
decay: 0.95 # of the moving averages
revive_below: 0.1 # a code that gets less than this of an even share is moved
judge: null # a network for feature_distance: a name on the hub, such as facebook/dinov2-small, or a classifier's run
val_samples: 0 # the most that are judged in each validation
test_samples: 1000 # and in the test
