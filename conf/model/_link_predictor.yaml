# The keys that all models of a knowledge graph share
dim: 128 # of each entity's vector; in ComplEx and RotatE, it counts complex numbers
relation_dim: null # of each relation's vector, where a model such as TuckER has a size of its own; by default dim
loss: sampled_softmax # margin, self_adversarial, cross_entropy, or sampled_softmax, which estimates the full softmax
margin: 6.0 # of the margin and self-adversarial losses; schedulable
temperature: 1.0 # divides scores in every softmax; schedulable
n3: 0.0 # the weight of the N3 penalty on a triple's three vectors
relation_prediction: 0.0 # the weight of a second loss, for telling the relation from the head and the tail
negatives: 256 # for each triple
hard_negatives: null # train on this many of the shared negatives, drawn by their scores
side_choice: uniform # which end of a triple is replaced: uniform or bernoulli
filter_negatives: false # ignore a negative that is a training triple
shared_negatives: true # one draw for the whole batch; for a dot product or L2, a matrix product
anchor_negative: true # also use the entity that was kept as a negative; helps with symmetric relations
reciprocal: true # learn a second vector for each relation, to predict heads
unit_norm: false # keep entity vectors at L2 length 1
init_range: null # weights start uniform in ± this; by default 8 / dim
sparse: null # update only the rows that a batch uses; by default, above 100,000 entities
frequency_baseline: true # also measure baseline_mrr, that of each relation's most frequent answers
