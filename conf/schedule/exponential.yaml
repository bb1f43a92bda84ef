_target_: lehr.core.schedules.Exponential
start: ${base:}
finish: 0.0
rate: 0.999 # the share of the remaining way that each step leaves
