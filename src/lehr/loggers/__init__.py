"""Where metrics go. `FolderLogger` works under any Trainer, and passes its lines on to W&B or TensorBoard."""
