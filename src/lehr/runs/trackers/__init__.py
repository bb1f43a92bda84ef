"""Experiment trackers. Models never import them; metrics.jsonl is written whichever is chosen."""
