defaults:
  - default
  - _self_

resume:
  _target_: lehr.callbacks.ExactResume
  dirpath: ${paths.output_dir}/resume
  auto_resume: true
pruning:
  _target_: lehr.callbacks.Pruning
  monitor: val/acc
