# Fashion-MNIST (Xiao et al. 2017)
_target_: lehr.tasks.image.data.FashionMnist
size: 28 # pixels along a side
patch_size: null # to train on patches of this side, from a jittered grid
train_images: null # to train on only this many
noise: null # on training images: gaussian, poisson, fourier or discrete
noise_level: 0.1 # its deviation, for pixels from 0 to 1; for discrete noise, the share that is redrawn
noise_values: null # for discrete noise, the shades that a pixel is rounded to; by default 2
folds: null # for cross-validation, the number of folds
fold: null # the one that is held out, from 0
batch_size: 64 # training images, for each process
eval_batch_size: 256
num_workers: 0 # processes that prepare batches
