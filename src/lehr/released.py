"""Names that were released and have moved. Programs and stored configs that use them go on working."""

import importlib
from types import ModuleType
from typing import Any

MOVED = {
    "lehr.runs.assembly": "lehr.training.assembly",
    "lehr.runs.checkpoints": "lehr.storage.checkpoints",
    "lehr.runs.folder": "lehr.storage.folder",
    "lehr.runs.machine": "lehr.training.machine",
    "lehr.runs.merging": "lehr.training.merging",
    "lehr.runs.metrics_log": "lehr.storage.metrics",
    "lehr.runs.plan": "lehr.training.plan",
    "lehr.runs.signals": "lehr.signals",
    "lehr.runs.stored": "lehr.training.stored",
    "lehr.runs.training": "lehr.training.lifecycle",
    "lehr.runs.trackers": "lehr.loggers",
    "lehr.runs.trackers.base": "lehr.loggers.base",
    "lehr.runs.trackers.base.Tracker": "lehr.loggers.base.RunLogger",
    "lehr.runs.trackers.tensorboard": "lehr.loggers.tensorboard",
    "lehr.runs.trackers.tensorboard.TensorBoardTracker": "lehr.loggers.tensorboard.TensorBoardLogger",
    "lehr.runs.trackers.wandb": "lehr.loggers.wandb",
    "lehr.runs.trackers.wandb.WandbTracker": "lehr.loggers.wandb.WandbLogger",
}
MOVED_CLASSES = {old: new for old, new in MOVED.items() if not old.islower()}

NEWER_KEYS: dict[str, object] = {
    **dict.fromkeys(("data.quoting", "data.revision", "data.split_names", "data.value_range", "data.val_sample")),
    **dict.fromkeys(("data.folds", "data.fold", "model.revision", "model.relation_dim", "model.hard_negatives")),
    **dict.fromkeys(("model.architecture", "model.transformers_config")),
    **dict.fromkeys(("data.patch_size", "data.train_images", "data.noise_values")),
    **{"model.network": "standard"},
    **{
        f"{stage}model.{key}": n
        for stage in ("", "first_stage.")
        for key, n in (("val_samples", 0), ("test_samples", 1000))
    },
    **{"model.density": 0.05, "model.eval_density": 0.05, "model.known_side": 1},
    **dict.fromkeys(
        ("data.homography", "data.class_column", "data.scale", "data.background", "data.background_extent")
    ),
    **{"model.heads": 0, "model.central": False, "model.step_correlation": 0.0, "model.neighbour_dropout": 0.0},
    **{"data.shuffled": False, "model.n3": 0.0, "model.relation_prediction": 0.0},
}
"""Keys that older runs lack, each with the value that those runs had in effect. It does not tell two runs apart."""


class MovedModule(ModuleType):
    """Stands in for an old module, and imports the new one only when a name is asked of it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools that walk sys.modules probe for such names
            raise AttributeError(name)
        renamed = MOVED_CLASSES.get(f"{self.__name__}.{name}", name).rpartition(".")[2]
        return getattr(importlib.import_module(MOVED[self.__name__]), renamed)
