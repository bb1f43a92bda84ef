_target_: lehr.core.optimizers.SGD
lr: 0.1 # the base of schedules.lr
momentum: 0.0
nesterov: false # needs momentum
weight_decay: 0.0 # an L2 penalty, added to the gradient
