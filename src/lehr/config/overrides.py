"""One KEY=VALUE argument, in Hydra's grammar, but with paths and stray punctuation taken as typed."""

import functools
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from lehr.console import warn_once
from lehr.errors import InputError
from lehr.values import PATH_KEYS, escaped, spelled

log = logging.getLogger(__name__)

_FORM = re.compile(r"(?P<prefix>\+{0,2}|~)(?P<key>[\w/-]+(?:[.@][\w/-]+)*)(?:=(?P<raw>.*))?", re.DOTALL)
_QUOTED = r"""'(?:\\'|[^'])*'|"(?:\\"|[^"])*\""""
PLACES = ("run_dir", "hydra.run.dir", "hydra.sweep.dir")
"""The keys that say where a run or a sweep goes."""


def typed(value: Any) -> str:
    """A value as text in Hydra's grammar of overrides, with its strings quoted."""
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{typed(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(typed, value))}]"
    return QuotedString(value, Quote.single).with_quotes() if isinstance(value, str) else spelled(value)


def structure(text: str) -> Any:
    """The list or mapping that the text spells, though Hydra would want quotes around some items. Otherwise None."""

    def quoted(item: re.Match[str]) -> str:
        return item[0] if _parsed(f"[{item[0]}]") else typed(item[0].strip())

    if not text.startswith(("[", "{")):
        return None
    bare = r"[^\[\]{},:]+" if text.startswith("{") else r"[^\[\]{},]+"
    parsed = _parsed(re.sub(rf"\s*(?:{_QUOTED})|{bare}", quoted, text))
    return parsed.value() if parsed and not parsed.is_sweep_override() else None


@functools.lru_cache(1024)  # Hydra's parser is slow, and each argument is read many times
def _parsed(raw: str) -> HydraOverride | None:
    try:
        return OverridesParser.create().parse_override(f"key={raw}")
    except HydraException:
        return None


@dataclass(frozen=True)
class Override:
    """One argument. Its `+` is needed only where no constructor says which keys there are. `~KEY` has None."""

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
        """The whole argument, as Hydra's parser takes it."""
        if self.prefix == "~":
            return f"~{self.key}"
        is_text = (parsed := _parsed(self.raw)) is None or parsed.is_sweep_override() or self.key in PLACES
        return f"{self.prefix}{self.key}={typed(self.text) if is_text else self.raw}"

    @property
    def text(self) -> str:
        """The value as typed, less one pair of quotes around it."""
        is_quoted = re.fullmatch(_QUOTED, self.raw)
        return self.raw[1:-1].replace(f"\\{self.raw[0]}", self.raw[0]) if is_quoted else self.raw

    @property
    def sweep(self) -> HydraOverride | None:
        """Hydra's reading of the value, if it is several: `1,2`, `range(3)`, `interval(0,1)`."""
        is_path = self.key.rpartition(".")[2] in PATH_KEYS
        if (
            self.key in PLACES
            or self.key.startswith("hydra.")
            or (is_path and ("," not in self.raw or Path(self.text).exists()))
        ):
            return None
        parsed = _parsed(self.raw)
        return parsed if parsed and parsed.is_sweep_override() else None

    @property
    def value(self) -> Any:
        return self.text if self._is_path and self.raw != "null" else self.parsed_value

    @property
    def for_config(self) -> Any:
        """The value to put into a config.

        In a path, `${` is an interpolation unless that much of the path exists, or it would be no sensible one.
        """
        if "${" not in self.text:
            return self.value
        if os.path.exists(os.path.expanduser(re.sub(r"(.*\$\{[^/]*).*", r"\1", self.text))):  # noqa: PTH110, PTH111
            return escaped(self.text)
        for name in re.findall(r"[^\\]\$\{oc\.env:(\w+)", self.text) if self._is_path else ():
            if Path(os.environ.get(name, "")).is_absolute():
                warn_once(log, f"{self.key}={self.text} is taken as typed, since {name} holds an absolute path.")
                return escaped(self.text)
        return self.value

    @property
    def _is_path(self) -> bool:
        return self.key in PLACES or self.key.rpartition(".")[2] in PATH_KEYS

    @property
    def parsed_value(self) -> Any:
        """Hydra's reading, even of a path's key: in a user's class, `pretrained` may well be true or false."""
        parsed = _parsed(self.raw)
        return self.text if parsed is None or parsed.is_sweep_override() else parsed.value()
