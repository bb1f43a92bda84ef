_target_: lehr.core.optimizers.Adagrad
lr: 0.1 # the base of schedules.lr
eps: 1.0e-10
weight_decay: 0.0 # an L2 penalty, added to the gradient
