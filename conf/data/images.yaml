# Your own images
_target_: lehr.tasks.image.data.ImageFiles
path: ??? # a folder, whose subfolders are classes; or an .npz or .npy
size: ${lehr.unless:${.patch_size},32} # each image's central square is scaled to this side; null keeps all of it, for patches
channels: null # 1 or 3; by default 1 if all images are grey
sources: null # a folder of images of the same names, for model.condition=paired
vectors: null # a table whose rows are an image's name and its numbers, for model.condition=vector
val_fraction: 0.05
test_fraction: 0.05
split_seed: 0 # apart from the run's seed, so that all seeds share one split
split_names: null # whether names such as train and test mark splits; by default they do
value_range: null # black and white in images of more than 8 bits, such as [0,4095]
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
