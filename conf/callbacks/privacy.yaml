# DP-SGD, through Opacus: pip install 'lehr[privacy]'
privacy:
  _target_: lehr.callbacks.privacy.DifferentialPrivacy
  epsilon: 3.0 # the target for the whole run, from which the noise follows
  noise_multiplier: null # the noise's deviation over max_norm, in place of a target
  delta: 1.0e-05 # keep it well below 1 / examples
  max_norm: 1.0 # to which each example's gradient is clipped
  accountant: prv # Opacus's default; rdp gives the looser bound of older papers
  one_by_one: false # pass each example alone; slow, and chosen anyway where Opacus cannot part a batch
