_target_: lehr.core.schedules.Constant
value: ${base:} # the number that the schedule governs: optimizer.lr, or model.NAME
