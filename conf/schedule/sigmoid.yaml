_target_: lehr.core.schedules.Sigmoid
start: 0.0
finish: ${base:}
center_step: 400 # half-way
steps_lo_to_hi: 100 # the width: 73% of the way at center_step plus this
