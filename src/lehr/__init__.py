"""Lehr: research experiments on Lightning, Hydra and W&B that are right, fast and repeatable."""
