_target_: lehr.core.schedules.CyclicalRamp
low: 0.0
high: ${base:}
period: 500 # steps
ratio: 0.5 # the share of a period spent rising
