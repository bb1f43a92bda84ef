"""A run's folder: its record, its log of metrics and its checkpoints. Start with `folder`."""
