_target_: lehr.core.schedules.Linear
start: ${base:}
finish: 0.0
total_steps: null # by default, the length of the run
