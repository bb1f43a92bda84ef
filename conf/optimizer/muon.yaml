# Muon for the matrices of linear, convolutional and recurrent layers; AdamW for embeddings, biases and gains
_target_: lehr.core.muon.Muon
lr: 0.002 # the base of schedules.lr, for both
momentum: 0.95 # Muon's, with Nesterov's look-ahead
iterations: 5 # of Newton-Schulz
betas: [0.9, 0.999] # AdamW's decay of the gradient's mean, and of its square's
eps: 1.0e-8 # AdamW's
weight_decay: 0.01 # decoupled; biases and normalisation gains are spared
