# @package _global_
model:
  _target_: count_vae.CountVAE
  counts: null # a CSV file with a row for each gene and a column for each cell; without it, cells are simulated
  metadata: null # a CSV file with a row for each cell
  column: cell_line_demuxlet # the metadata's column that names each cell's line
  genes: 1000 # those that vary most among the training cells are kept
  latent: 2
trainer:
  max_epochs: 100
  log_every_n_steps: 5
monitor:
  metric: val/loss
  mode: min
