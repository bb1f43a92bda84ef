_target_: lehr.core.schedules.Cyclical
low: ${base:0.1}
high: ${base:}
stepsize: 250 # steps to rise, and as many to fall
decay: 1.0 # shrinks the height at every step: 0.999 leaves 37% after 1,000
