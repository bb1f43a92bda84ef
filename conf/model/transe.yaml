# @package _global_
# TransE: link prediction on a knowledge graph
defaults:
  - /data: geography
  - /optimizer: adam
  - /schedule@schedules.lr: constant
  - _self_

name: transe
model:
  _target_: lehr.tasks.graph.TransE
  dim: 128 # of each entity's and relation's vector
  p: 1 # the distance: 1 or 2
  loss: self_adversarial # margin, self_adversarial or cross_entropy
  margin: 6.0 # of the margin and self-adversarial losses; schedulable
  temperature: 1.0 # divides scores in the self-adversarial and cross-entropy softmax; schedulable
  negatives: 32 # for each triple
  side_choice: uniform # which end of a triple is replaced: uniform or bernoulli
  filter_negatives: false # ignore a negative that is a training triple
  shared_negatives: false # one draw for the whole batch; with p=2, a matrix product
  anchor_negative: false # also use the entity that was kept as a negative; helps with symmetric relations
  reciprocal: false # learn a second vector for each relation, to predict heads
  unit_norm: false # keep entity vectors at L2 length 1
  init_range: null # weights start uniform in ± this; by default 8 / dim
  sparse: null # update only the rows that a batch uses; by default, above 100,000 entities

optimizer:
  lr: 0.005

monitor:
  metric: val/mrr
  mode: max
