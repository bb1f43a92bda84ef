"""`--cfg`, `--info` and the list of groups: what a command would run, without running it."""

import logging
from argparse import Namespace
from typing import Any

import yaml
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig

from lehr.config import Catalog
from lehr.config.catalog import GROUPS
from lehr.config.composition import Composition
from lehr.config.loader import explaining_errors, is_project
from lehr.config.overrides import typed
from lehr.errors import InputError, advice

CONFIGS = ("job", "hydra", "all", "resolved")
INFOS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def groups_of(catalog: Catalog) -> dict[str, list[str]]:
    """The options of each group. A project has only its own."""
    own = [path.relative_to(folder) for folder in catalog.user_folders for path in catalog.files[folder]]
    groups = {group: catalog.options(group) for group in GROUPS if not is_project(catalog)}
    for path in (path for path in own if len(path.parts) > 1 and path.name[0] != "_"):
        if path.stem not in (options := groups.setdefault(path.parent.as_posix(), [])):
            options.append(path.stem)
    return groups


def show(composition: Composition, arguments: Namespace) -> None:
    if arguments.cfg and arguments.info:
        raise InputError("--cfg and --info each print and stop. Choose one.")
    if arguments.info:
        _show_info(composition, arguments.info)
        return
    shown = _config(composition, arguments.cfg, arguments.resolve)
    for name in arguments.package.split(".") if arguments.package not in (None, "_global_") else ():
        if not isinstance(shown, dict) or name not in shown:
            names = map(str, shown) if isinstance(shown, dict) else ()
            raise InputError(f"--package {arguments.package}: the config has no such key.{advice(name, names)}")
        shown = shown[name]
    print(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True).removesuffix("...\n"), end="")


def _config(composition: Composition, kind: str, resolve: bool) -> Any:
    """The config to print. A project's is as its own script would get it, and Lehr's own is always resolved."""
    resolver, resolve = composition.resolver, resolve or kind == "resolved"

    def part(key: Any) -> Any:
        return resolver.value_if_any(key) if resolve else resolver.written[key]

    job = {key: part(key) for key in resolver.written if key != "hydra"}
    if not composition.is_project and kind != "hydra":
        config = composition.config()
        job = {key: value for key, value in config.items() if key not in ("hydra", "project", "deleted")}
        job |= config.get("project", {})
    hydra = {"hydra": part("hydra")} if kind in ("hydra", "all") else {}
    return hydra if kind == "hydra" else hydra | job


def _show_info(composition: Composition, topic: str) -> None:
    """Run Hydra's own --info, and then undo its changes to the root logger and to `HydraConfig`."""
    values = [
        f"~{each.key}" if each.prefix == "~" else f"++{each.key}={typed(each.value)}" for each in composition.values
    ]
    root, catalog, outer = logging.getLogger(), composition.catalog, HydraConfig.instance().cfg
    handlers, level = root.handlers[:], root.level
    try:
        with explaining_errors(catalog), catalog.environment():
            hydra = Hydra("train", composition.loader.hydra)
            hydra.show_info(topic, catalog.config_name, [*composition.composed.overrides, *values])
    finally:
        root.handlers[:], HydraConfig.instance().cfg = handlers, outer
        root.setLevel(level)
