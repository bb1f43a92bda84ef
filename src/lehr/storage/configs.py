"""The content of config.yaml, and which of its keys say what a run is."""

from pathlib import Path
from typing import Any

import yaml

from lehr.errors import DamagedFile, InputError
from lehr.released import NEWER_KEYS
from lehr.values import Config, differences, flatten, is_under, looks_interpolated, spelled

JUDGE_KEYS = ("model.judge", "first_stage.model.judge")
"""They hold NAME@VERSION. A run keeps its version, though the name may change as a folder moves."""
FREE_KEYS = (
    *("run_dir", "logger", "callbacks.progress", "data.path", "data.num_workers"),
    *("model.frequency_baseline", "model.region_points", "model.miss_distance"),
    *("trainer.checkpoint_minutes", "trainer.threads", "trainer.accelerator", "trainer.deterministic"),
    *("trainer.profile", "trainer.detect_anomaly", "trainer.profiler", "trainer.default_root_dir"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary"),
    *("project", "hydra", "deleted", *JUDGE_KEYS),
)
"""Keys that say where and how a run is carried out, not which run it is."""
LIMIT_KEYS = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_time")
READING_KEYS = tuple(
    f"data.{key}"
    for key in (
        *("delimiter", "header", "columns", "quoting", "split_names", "value_range", "sources", "vectors"),
        *("homography", "class_column", "background", "background_extent"),
    )
)
"""Where and how a `DataModule` reads. Its fingerprint says whether they gave the same examples."""

_SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_OF_EVERY_RUN = {"run_dir", "model", "monitor", "trainer", "logger"}


def defining(config: Config) -> dict[str, Any]:
    """The keys that say which run a config is, flattened."""
    kept = {key: value for key, value in flatten(config).items() if not is_under(key, FREE_KEYS)}
    return {key: value for key, value in kept.items() if key not in NEWER_KEYS or value != NEWER_KEYS[key]}


def as_text(config: Config) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def parsed(text: bytes, path: Path) -> Config:
    """The text of a config.yaml as plain values. A stored config is data, and must not read the environment."""
    try:
        config = yaml.load(text, _SAFE_LOADER)
    except yaml.constructor.ConstructorError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except yaml.YAMLError as error:
        raise DamagedFile(f"{path} is damaged.") from error
    if not isinstance(config, dict):
        raise DamagedFile(f"{path} is damaged.")
    if b"*" in text and any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, _SAFE_LOADER)):
        raise InputError(f"{path} holds a YAML alias, which a stored config may not.")
    for key, value in flatten(config).items():
        if looks_interpolated(key, value):
            raise InputError(f"{path}: {key} holds an interpolation, which a stored config may not.")
    return config


def require_whole(config: Config, path: Path) -> Config:
    """Refuse a config that lacks a section. Text that is cut short is mostly still YAML."""
    if not config.keys() >= _OF_EVERY_RUN:
        raise DamagedFile(f"{path} is cut short.")
    return config


def renamed_classes(own: str, text: bytes, path: Path) -> list[str]:
    """The classes that a config.yaml names differently from the checkpoint's `own` config.

    Any other difference is damage, unless a resume may make it.
    """
    if own.encode().startswith(text):
        raise DamagedFile(f"{path} is cut short.")
    config = require_whole(parsed(text, path), path)
    changed = differences(parsed(own.encode(), path), config, ignoring=(*FREE_KEYS, *LIMIT_KEYS, *READING_KEYS))
    for key, (old, new) in changed.items():
        # Lehr's classes keep their names. One of another kind is refused when the config is checked.
        is_a_sibling = str(old).startswith("lehr.") and str(old).split(".")[:2] == str(new).split(".")[:2]
        if not (key.endswith("._target_") and old and new) or is_a_sibling:
            raise DamagedFile(f"{path} has {key}={spelled(new)}, but the run was trained with {spelled(old)}.")
    return [f"{new} in place of {old}" for old, new in changed.values()]
