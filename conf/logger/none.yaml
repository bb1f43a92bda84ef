# Only the run's own metrics.jsonl
_target_: lehr.runs.trackers.base.Tracker
