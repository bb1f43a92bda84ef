"""A config becomes a module, its data and a Trainer: fitting, resuming and testing one run."""
