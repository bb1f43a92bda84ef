# The Hessian's trace and top eigenvalue, at each validation
curvature:
  _target_: lehr.callbacks.curvature.Curvature
  examples: null # in the batch that it is measured on; by default data.batch_size
  tolerance: 0.05 # stop probing when the standard error is this share of the trace
  max_probes: 50
  eigenvalue_iterations: 20
