"""What a config takes from its surroundings is stored by name: `<run>`, `<project>` and `<env NAME>`.

So a run's folder can be moved, and holds no key or token.
"""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lehr import credentials
from lehr.config.catalog import Catalog
from lehr.errors import InputError
from lehr.values import RUN, Config, with_place_named

log = logging.getLogger(__name__)

PROJECT = "<project>"

_ANY = re.compile(f"{RUN}|{PROJECT}|{credentials.PLACEHOLDER.pattern}")


class Placeholders:
    """Puts them into the values that interpolations gave. What was written out stays as it is."""

    def __init__(self, written: str, catalog: Catalog, run_dir: str | None, is_wary: bool) -> None:
        """`written` is the whole config. With `is_wary`, any variable that may be a credential counts as one."""
        self.catalog, self.is_wary = catalog, is_wary
        self.places = [(run_dir, RUN), (catalog.root and str(catalog.root), PROJECT)]
        variables = credentials.asked_for(written).union(credentials.named_variables())
        self.variables = sorted(variables, key=lambda name: -len(os.environ[name]))

    def put_into(self, value: Any, key: str, written: Any) -> Any:
        if isinstance(value, dict):
            inner = written if isinstance(written, dict) else dict.fromkeys(value, written)
            return {name: self.put_into(item, str(name), inner.get(name)) for name, item in value.items()}
        if isinstance(value, list):
            items = written if isinstance(written, list) else [written] * len(value)
            return [self.put_into(item, key, each) for item, each in zip(value, items, strict=True)]
        if not isinstance(value, str) or "${" not in str(written):
            return value
        for name in self.variables:
            if self._holds_credential(value, key, name, written):
                self.catalog.variables.add(name)
                value = value.replace(credentials.take(name), credentials.placeholder(name))
        for place, name in self.places:
            value = with_place_named(value, place, name) if place else value
        return value

    def _holds_credential(self, value: str, key: str, name: str, written: str) -> bool:
        secret = os.environ[name]
        if secret not in value or not (
            len(secret) >= credentials.SHORTEST_SOUGHT or secret == value or name in written
        ):
            return False
        if any(credentials.is_named_as_one(each, secret) for each in (name, key)):
            return True
        if (is_likely := self.is_wary and credentials.may_be_one(secret)) and name not in self.catalog.variables:
            log.warning("%s may be a credential, so it is not stored. Runs that differ only by it look alike.", name)
        return is_likely


def filled(value: Any, catalog: Catalog, run_dir: Path | str | None, key: str = "") -> Any:
    """The value with each placeholder replaced by the path or the variable that it stands for."""

    def meaning(match: re.Match[str]) -> str:
        if match[0] == RUN:
            return str(Path(run_dir or "").expanduser().absolute())
        if (catalog.root is None) if match[0] == PROJECT else not catalog.knows_variable(match[1]):
            raise InputError(
                f"{key} holds {match[0]}, which a stored config may not ask for by itself.\n"
                "If the run is yours, repeat the command that started it, or add its --config-dir."
            )
        if match[0] != PROJECT and match[1] not in os.environ:
            raise InputError(f"{key} comes from the environment variable {match[1]}, which is not set.")
        return str(catalog.root) if match[0] == PROJECT else credentials.take(match[1])

    if isinstance(value, dict):
        return {name: filled(item, catalog, run_dir, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list):
        return [filled(item, catalog, run_dir, key) for item in value]
    return _ANY.sub(meaning, value) if isinstance(value, str) else value


def holders(config: Config, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each value that holds a placeholder, with the keys that lead to it."""
    for name, value in config.items():
        if isinstance(value, dict):
            yield from holders(value, (*path, name))
        elif _ANY.search(str(value)):
            yield (*path, name), value


def put_back(config: Config, original: Config) -> None:
    """Undo `filled`, in a config that was made from its result."""
    for (*sections, name), value in holders(original):
        section: Any = config
        for each in sections:
            section = section.get(each) or {}
        if name in section:
            section[name] = value
