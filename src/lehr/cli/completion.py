"""Tab completion. Hydra's scripts for bash, zsh and fish ask the command what may follow, and this answers."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise

from hydra._internal.hydra import Hydra

from lehr.cli.showing import groups_of
from lehr.config import Catalog, presets, project
from lehr.config.catalog import ROOT_CONFIG
from lehr.config.loader import Loader, is_project
from lehr.config.overrides import Override
from lehr.config.resolving import unresolved
from lehr.errors import InputError, advice
from lehr.values import flatten


def complete(request: str, commands: Iterable[str]) -> None:
    """`request` is install=SHELL, uninstall=SHELL or query=SHELL."""
    action, _, shell = request.partition("=")
    shells = Hydra.get_shell_to_plugin_map(Loader(Catalog()).hydra)
    if action not in ("install", "uninstall", "query") or shell not in shells:
        raise InputError(
            f'-sc takes install=SHELL, as in eval "$(lehr -sc install=bash)".{advice(shell, sorted(shells))}'
        )
    if action != "query":
        getattr(shells[shell][0], action)()
        return
    line = os.environ.get("COMP_LINE", "")
    line = line[: int(os.environ.get("COMP_POINT") or len(line))]
    *words, last = line.split() + [""] * (line[-1:] in ("", " "))
    with suppress(InputError):  # the line is not finished
        print(*sorted(set(_matches(words, last, commands))), sep="\n" if shell == "fish" else " ")


def _matches(words: list[str], last: str, commands: Iterable[str]) -> Iterator[str]:
    """The completions of the `last` word. If there are none, the shell offers files."""
    if len(words) == 1:
        yield from (command for command in commands if command.startswith(last))
    elif words[1:2] == ["wandb-sweep"] or any(word.endswith(("train", "train.py")) for word in words[1:2]):
        start, prefix = last.lstrip("+~"), last.removesuffix(last.lstrip("+~"))
        if not words[-1].startswith(("--config", "-c")):
            yield from (prefix + match for match in _settings(words[2:], start) if match.startswith(start))


def _settings(words: list[str], start: str) -> Iterator[str]:
    folders = [word for flag, word in pairwise(words) if flag in ("--config-dir", "-cd", "--config-path", "-cp")]
    names = [word for flag, word in pairwise(words) if flag in ("--config-name", "-cn")]
    catalog = Catalog(folders, names[-1] if names else ROOT_CONFIG)
    catalog.is_plain_module = lambda target: False  # type: ignore[method-assign]  # importing torch takes too long
    overrides = [Override.parse(word) for word in words if "=" in word and word[0] != "-"]
    choose = project.choose if is_project(catalog) else presets.choose
    composed, _, loader = choose([override for override in overrides if not override.sweep], catalog)
    groups = groups_of(catalog)
    if start.startswith("hydra"):
        groups |= {f"hydra/{name}": loader.hydra.get_group_options(f"hydra/{name}") for name in ("launcher", "sweeper")}
    key, is_value, _ = start.partition("=")
    if is_value:
        yield from (f"{key}={option}" for option in groups.get(key.partition("@")[0], ()))
        return
    yield from (f"{group}=" for group in groups)
    for name in flatten(unresolved(composed.config) | {"hydra": composed.hydra}):
        rest, dot, _ = name[len(start) :].partition(".")
        yield name[: len(start)] + rest + (dot or "=")
