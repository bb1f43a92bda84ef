"""One run: checking its config, fitting, resuming, evaluating, and the folder that holds it."""
