"""One KEY=VALUE argument, in Hydra's grammar, but with paths and stray punctuation taken as typed."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from lehr.errors import InputError
from lehr.values import spelled

_FORM = re.compile(r"(?P<prefix>\+{0,2}|~)(?P<key>[\w/-]+(?:[.@][\w/-]+)*)(?:=(?P<raw>.*))?", re.DOTALL)
_PATH_KEYS = ("run_dir", "path", "out", "pretrained", "first_stage", "tokenizer", "ckpt_path")
PLACES = ("run_dir", "hydra.run.dir", "hydra.sweep.dir")
"""The keys that say where a run or a sweep goes."""


def typed(value: Any) -> str:
    """In the grammar of overrides."""
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{typed(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(typed, value))}]"
    return QuotedString(value, Quote.single).with_quotes() if isinstance(value, str) else spelled(value)


@dataclass(frozen=True)
class Override:
    """`+` is needed only where no constructor says which keys there are. The value of `~KEY` is None."""

    key: str
    raw: str
    prefix: str = ""

    @classmethod
    def parse(cls, argument: str) -> "Override":
        match = _FORM.fullmatch(argument)
        if match is None or (match["raw"] is None and match["prefix"] != "~"):
            raise InputError(f"`{argument}` is not of the form KEY=VALUE. Quote a value that holds spaces.")
        return cls(match["key"], "null" if match["prefix"] == "~" else match["raw"], match["prefix"])

    @property
    def group(self) -> str:
        """The config group, if the key names one: `schedule` in `schedule@schedules.lr`."""
        return self.key.partition("@")[0]

    @property
    def is_hydras(self) -> bool:
        return self.key == "hydra" or self.key.startswith(("hydra.", "hydra/"))

    @property
    def for_hydra(self) -> str:
        """As Hydra's parser takes it."""
        if self.prefix == "~":
            return f"~{self.key}"
        is_text = (parsed := self._parsed()) is None or parsed.is_sweep_override() or self.key in PLACES
        return f"{self.prefix}{self.key}={typed(self.text) if is_text else self.raw}"

    @property
    def text(self) -> str:
        """The value as typed, less one pair of quotes around it."""
        if len(self.raw) > 1 and self.raw[0] == self.raw[-1] and self.raw[0] in "'\"":
            return self.raw[1:-1].replace(f"\\{self.raw[0]}", self.raw[0])
        return self.raw

    @property
    def sweep(self) -> HydraOverride | None:
        """Hydra's reading of the value, if it is several: `1,2`, `range(3)`, `interval(0,1)`."""
        is_path = self.key.rpartition(".")[2] in _PATH_KEYS
        if (
            self.key in PLACES
            or self.key.startswith("hydra.")
            or (is_path and ("," not in self.raw or Path(self.text).exists()))
        ):
            return None
        parsed = self._parsed()
        return parsed if parsed and parsed.is_sweep_override() else None

    def _parsed(self) -> HydraOverride | None:
        try:
            return OverridesParser.create().parse_override(f"key={self.raw}")
        except HydraException:
            return None

    @property
    def value(self) -> Any:
        is_path = self.key in PLACES or self.key.rpartition(".")[2] in _PATH_KEYS
        return self.text if is_path and self.raw != "null" else self.parsed_value

    @property
    def parsed_value(self) -> Any:
        """For a class of the user's, in which `pretrained` may well be true or false."""
        parsed = self._parsed()
        return self.text if parsed is None or parsed.is_sweep_override() else parsed.value()
