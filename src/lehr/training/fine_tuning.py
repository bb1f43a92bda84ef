"""The keys that make a run a fine-tuning: `init_from`, `init_except`, `freeze` and `optimizer.groups`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat

from lehr.callbacks import Freeze, ParameterGroups
from lehr.config import Config
from lehr.config.project import OF_FINE_TUNING
from lehr.config.signatures import Parameter, plain
from lehr.core.optimizers import Decay
from lehr.errors import InputError
from lehr.values import spelled

_PATTERNS = Parameter(list[str], None)
_SETTINGS: Config = dict.fromkeys(("lr", "weight_decay", "eps", "momentum"), NonNegativeFloat)
_SETTINGS["betas"] = tuple[Decay, Decay]
_EXAMPLE = "as in 'optimizer.groups=[{match:encoder,lr:1e-5}]'"


@dataclass(frozen=True)
class FineTuning:
    init_from: Path | None = None
    init_except: list[str] = field(default_factory=list)
    freeze: list[str] = field(default_factory=list)
    groups: list[Config] = field(default_factory=list)

    @classmethod
    def taken_from(cls, config: Config) -> tuple["FineTuning", Config]:
        """The checked keys of fine-tuning, and the config without them."""
        rest, groups = {key: value for key, value in config.items() if key not in OF_FINE_TUNING}, None
        if isinstance(section := config.get("optimizer"), dict) and "groups" in section:
            groups, rest["optimizer"] = section["groups"], {k: v for k, v in section.items() if k != "groups"} or None
        tuning = cls(
            Parameter(Path | None, None).checked("init_from", config.get("init_from")),
            _patterns(config.get("init_except"), "init_except"),
            _patterns(config.get("freeze"), "freeze"),
            _groups(groups),
        )
        if tuning.init_except and not tuning.init_from:
            raise InputError("init_except would do nothing without init_from.")
        if tuning.init_from and config.get("ckpt_path"):
            raise InputError("give init_from, which starts a new run from weights, or ckpt_path, which goes on.")
        return tuning, rest

    def added_to(self, config: Config) -> Config:
        """The config with these keys. Those that are not in use are left out, as in the runs from before them."""
        own: Config = {"init_from": self.init_from and str(self.init_from), "init_except": self.init_except}
        own |= {
            "freeze": self.freeze,
            "optimizer": self.groups and (config["optimizer"] or {}) | {"groups": self.groups},
        }
        return config | {key: value for key, value in own.items() if value}

    def callbacks(self) -> list[Freeze | ParameterGroups]:
        return [*[Freeze(self.freeze)] * bool(self.freeze), *[ParameterGroups(self.groups)] * bool(self.groups)]


def _patterns(value: Any, key: str) -> list[str]:
    if isinstance(value, str) and not value.startswith("["):
        return [value]
    return [] if value is None else _PATTERNS.checked(key, value)


def _groups(value: Any) -> list[Config]:
    try:
        groups = Parameter(list[dict[str, Any]], None).checked("optimizer.groups", value or [])
    except InputError:
        raise InputError(f"optimizer.groups={spelled(value)}: it must be a list of mappings, {_EXAMPLE}.") from None
    for number, group in enumerate(groups):
        key = f"optimizer.groups.{number}"
        if not group.get("match") or len(group) < 2 or "params" in group:
            raise InputError(f"{key} needs a pattern under match, and a setting, {_EXAMPLE}.")
        group["match"] = _patterns(group["match"], f"{key}.match")
        for name in group.keys() & _SETTINGS.keys():
            group |= plain({name: Parameter(_SETTINGS[name], None).checked(f"{key}.{name}", group[name])})
    return groups
