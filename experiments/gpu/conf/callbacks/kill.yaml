kill:
  _target_: killing.KillAtStep
