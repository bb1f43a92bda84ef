_target_: lehr.core.optimizers.Adam
lr: 0.001 # the base of schedules.lr
betas: [0.9, 0.999] # decay of the gradient's mean, and of its square's
eps: 1.0e-8
weight_decay: 0.0 # an L2 penalty, added to the gradient
