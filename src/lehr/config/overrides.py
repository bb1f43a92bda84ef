"""One KEY=VALUE argument, in Hydra's grammar, but with paths and stray punctuation taken as typed."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.errors import HydraException

from lehr.errors import InputError

_FORM = re.compile(r"(?P<prefix>\+{0,2}|~)(?P<key>[\w/-]+(?:[.@][\w/-]+)*)(?:=(?P<raw>.*))?", re.DOTALL)
_PATH_KEYS = ("run_dir", "path", "out", "pretrained", "first_stage", "tokenizer")


@dataclass(frozen=True)
class Override:
    """`+` is accepted and means nothing, since keys are checked against constructors. `~KEY` means KEY=null."""

    key: str
    raw: str

    @classmethod
    def parse(cls, argument: str) -> "Override":
        match = _FORM.fullmatch(argument)
        if match is None or (match["raw"] is None and match["prefix"] != "~"):
            raise InputError(f"`{argument}` is not of the form KEY=VALUE. Quote a value that holds spaces.")
        return cls(match["key"], "null" if match["prefix"] == "~" else match["raw"])

    @property
    def group(self) -> str:
        """The config group, if the key names one: `schedule` in `schedule@schedules.lr`."""
        return self.key.partition("@")[0]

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
        if self.key == "run_dir" or (is_path and ("," not in self.raw or Path(self.text).exists())):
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
        if self.key.rpartition(".")[2] in _PATH_KEYS and self.raw != "null":
            return self.text
        parsed = self._parsed()
        return self.text if parsed is None or parsed.is_sweep_override() else parsed.value()
