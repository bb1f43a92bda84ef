# Hard examples are drawn more often, and weighed less
prioritised:
  _target_: lehr.callbacks.prioritised.PrioritisedSampling
  alpha: 0.6 # the power of an example's difficulty; 0 draws uniformly
  beta: 0.4 # the power of its weight at the start; it rises to 1, which leaves no bias
  uniform: 0.1 # the share of draws that ignore priorities
