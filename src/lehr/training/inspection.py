"""`lehr inspect`: a config's data, read and split as for training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lehr import progress
from lehr.config import Catalog, compose
from lehr.config.loader import Loader, is_project
from lehr.config.overrides import Override
from lehr.config.signatures import take_options
from lehr.core import DataModule, Table
from lehr.core.data import SPLITS
from lehr.core.figures import save_figure
from lehr.errors import InputError
from lehr.training.assembly import build_data
from lehr.training.components import resolve
from lehr.training.plan import check


@dataclass(frozen=True)
class InspectionOptions:
    out: Path | None = None


@dataclass(frozen=True)
class Inspection:
    description: str
    counts: dict[str, Any]
    tables: dict[str, Table]
    picture: Path | None


def inspect_data(arguments: Sequence[str], catalog: Catalog) -> Inspection:
    options, arguments = take_options(InspectionOptions, arguments)
    with catalog.environment():
        plan = check(compose([*_suitable_model(arguments, catalog), *arguments], catalog), catalog)
        if plan.data is None or not issubclass(plan.data.cls, DataModule):
            raise InputError("`lehr inspect` needs one of Lehr's DataModules. A plain one does not say what it reads.")
        data = build_data(plan)
    with progress.showing("Comparing the splits"):
        media = data.inspect()
    figure = next((item for item in media.values() if not isinstance(item, Table)), None)
    if figure is None and options.out:
        raise InputError("out would do nothing: only images and tracks give a picture.")
    if picture := figure and (options.out or Path("lehr-inspect.png")):
        save_figure(figure, picture)
    counts = {split: len(getattr(data.splits, split)) for split in SPLITS} | data.splits.counts
    tables = {name: item for name, item in media.items() if isinstance(item, Table) and item.rows}
    return Inspection(data.splits.description, counts | {"fingerprint": data.splits.fingerprint}, tables, picture)


def _suitable_model(arguments: Sequence[str], catalog: Catalog) -> list[str]:
    """The choice of a model that can learn from this data, so that `data=` alone is enough here."""
    typed = {override.key: override.text for override in map(Override.parse, arguments)}
    if "data" not in typed or {"model", "experiment"} & typed.keys() or is_project(catalog):
        return []
    catalog.require("data", typed["data"])
    kind = getattr(resolve(Loader(catalog).option("data", typed["data"]), "data", catalog), "info_type", None)
    for name in reversed(catalog.options("model")):  # so that a first stage comes before what builds on it
        model = compose([f"model={name}"], catalog)["model"]
        if getattr(resolve(model, "model", catalog), "info_type", None) is kind:
            return [f"model={name}"]
    return []
