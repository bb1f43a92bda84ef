_target_: lehr.core.adahessian.AdaHessian
lr: 0.1 # the base of schedules.lr; a model's file sets it for Adam, so give your own
betas: [0.9, 0.999] # decay of the gradient's mean, and of the squared diagonal's
eps: 0.0001 # bounds the step where the loss is flat
weight_decay: 0.0 # decoupled
hessian_power: 1.0 # 1 is Newton's scaling, and 0 gradient descent
