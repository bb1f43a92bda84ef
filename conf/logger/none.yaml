# Only the run's own metrics.jsonl
_target_: lehr.loggers.base.RunLogger
