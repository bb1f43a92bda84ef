"""`data.folds` and `data.fold` for any datamodule: whose keys they are, and the folds of a plain one's loaders."""

import copy
import inspect
import logging
from functools import partial
from typing import Any

from torch.utils import data as loading

from lehr.config import Catalog, Config
from lehr.config.signatures import Parameter
from lehr.core import DataModule, Task, streams
from lehr.core.folds import Fold, split_dataset
from lehr.core.internals import lightning_of
from lehr.errors import InputError
from lehr.training.components import Component, class_of

log = logging.getLogger(__name__)

KEYS = ("folds", "fold")

_SETTINGS = (
    *("batch_size", "collate_fn", "num_workers", "pin_memory", "timeout", "worker_init_fn"),
    *("multiprocessing_context", "prefetch_factor", "persistent_workers"),
)


def _own_keys(cls: type) -> set[str]:
    constructors = (
        vars(base)["__init__"] for base in cls.__mro__ if base is not DataModule and "__init__" in vars(base)
    )
    return {key for constructor in constructors for key in KEYS if key in inspect.signature(constructor).parameters}


def taken_from(section: Config | None, of_model: Config, catalog: Catalog) -> tuple[Config | None, Fold | None]:
    """The rest of a `data` section, and the fold that it asks of Lehr. A class that names these keys keeps them."""
    if not section:
        return section, None
    if section.keys() <= {*KEYS}:
        raise InputError("data.folds needs a LightningDataModule to fold. A module's own loaders cannot be folded.")
    model = class_of(of_model, "model", catalog, Task, "LightningModule")
    if own := _own_keys(cls := class_of(section, "data", catalog, DataModule, "LightningDataModule")):
        for key in (key for key in KEYS if key not in own and section.get(key) is not None):
            raise InputError(f"data.{key} would do nothing: {cls.__name__} has its own data.{own.pop()}.")
        return section, None
    fold = Fold.of(*(Parameter(int | None, None).checked(f"data.{key}", section.get(key)) for key in KEYS))
    has_step = issubclass(model, Task) or (
        model.validation_step is not lightning_of(model).LightningModule.validation_step
    )
    if fold and not has_step and not issubclass(cls, DataModule):
        raise InputError(f"data.folds: {model.__name__} has no validation_step, so its fold would never be measured.")
    return {key: value for key, value in section.items() if key not in KEYS}, fold


def folds_loaders(data: Any) -> bool:
    """Whether a datamodule that is made already can still be given a fold."""
    return not (isinstance(data, DataModule) or _own_keys(type(data)))


def refuse_another_fold(fold: Fold | None, data: Component[Any] | None, config: Config) -> None:
    """For `lehr eval`, whose `config` is a run's with changes. `fold` and `data` are the run's own."""
    section, own = config.get("data") or {}, as_keys(fold)
    if data and not _own_keys(data.cls) and any(section.get(key, own.get(key)) != own.get(key) for key in KEYS):
        raise InputError(
            "a run is evaluated with the data.folds and data.fold that it was trained with.\n"
            "Any others would measure it on examples that it has trained on."
        )


def as_keys(fold: Fold | None) -> Config:
    return {"folds": fold.count, "fold": fold.index} if fold else {}


def with_folded_loaders(data: Any, fold: Fold) -> Any:
    """A plain datamodule that trains on the other folds of its training set, and validates on this one."""
    data = copy.copy(data)  # the user's own object may go on to the next fold
    data.train_dataloader, data.val_dataloader = (partial(_loader, data, fold, trains) for trains in (True, False))
    return data


def _loader(data: Any, fold: Fold, trains: bool) -> loading.DataLoader:
    with streams.apart("folds"):  # it may split at random
        loader = type(data).train_dataloader(data)
    if reason := _obstacle(loader):
        raise InputError(f"data.folds: {type(data).__name__} cannot be folded, since {reason}.")
    dataset = loader.dataset
    if type(loader.sampler) is loading.SubsetRandomSampler:
        dataset = loading.Subset(dataset, sorted(map(int, loader.sampler.indices)))
    train, val, description = split_dataset(fold, dataset)
    settings = {name: getattr(loader, name) for name in _SETTINGS}
    if not trains:
        return loading.DataLoader(loading.Subset(dataset, val), **settings)
    log.info("%s", description)
    shuffle = type(loader.sampler) is not loading.SequentialSampler
    return loading.DataLoader(
        loading.Subset(dataset, train),
        shuffle=shuffle,
        drop_last=loader.drop_last,
        generator=loader.generator,
        **settings,
    )


def _obstacle(loader: Any) -> str | None:
    if getattr(type(loader), "__iter__", None) is not loading.DataLoader.__iter__:
        return f"its train_dataloader gives a {type(loader).__name__}, not one ordinary DataLoader"
    if isinstance(loader.dataset, loading.IterableDataset):
        return "its training set is an IterableDataset, whose examples cannot be chosen by their place"
    sampler = loader.sampler if loader.batch_size or loader.batch_sampler is None else loader.batch_sampler
    if type(sampler) is loading.RandomSampler and not sampler.replacement and len(sampler) == len(loader.dataset):
        return None
    if type(sampler) in (loading.SequentialSampler, loading.SubsetRandomSampler):
        return None
    return f"its {type(sampler).__name__} chooses from the whole training set"
