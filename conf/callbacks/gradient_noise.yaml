# Clipping, then Gaussian noise on the gradient. It gives no guarantee of privacy.
gradient_noise:
  _target_: lehr.callbacks.gradient_noise.GradientNoise
  std: 0.0001 # for each element; schedulable as gradient_noise_std
  max_norm: 1.0 # of the whole gradient; null does not clip
