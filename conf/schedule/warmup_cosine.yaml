_target_: lehr.core.schedules.WarmupCosine
peak: ${base:}
finish: 0.0
warmup_steps: 100 # to rise from 0 to the peak
total_steps: null # by default, the length of the run
