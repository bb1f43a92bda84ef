"""Loaders whose batches depend only on where in the run they are, so that an epoch can be entered at any batch."""

import copy
import dis
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils import data

from lehr.callbacks.exact_resume.attributes import GENERATORS, Attributes
from lehr.core import internals, streams
from lehr.core.loaders import EvaluationLoader, TrainingLoader
from lehr.signals import ignore_stop_signals

Key: TypeAlias = tuple[int | str, ...]

_DRAW_ONLY_AT_FIRST = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler, data.WeightedRandomSampler)
_LINKS = ("dataset", "datasets", "sampler", "batch_sampler", internals.WRAPPED_SAMPLER, "transform", "transforms")
_OF_A_DATALOADER = frozenset(vars(data.DataLoader([]))) - {"generator"}  # type: ignore[arg-type]


def linked(*roots: object) -> list[Any]:
    """These objects, and the datasets, samplers and transforms that they hold."""
    found = {id(root): root for root in roots if hasattr(root, "__dict__")}
    for part in (parts := list(found.values())):
        for held in map(vars(part).get, _LINKS):
            for other in held[:100] if isinstance(held, list | tuple) else [held]:
                if hasattr(other, "__dict__") and id(other) not in found:
                    parts.append(found.setdefault(id(other), other))
    return parts


def _reseed_for_fetch(key: Key, generators: list[Any]) -> None:
    """A dataset's own generators cannot be replayed without loading, so they too follow the batch's number."""
    streams.reseed_all(*key)
    for place, generator in enumerate(generators):
        seed = streams.stream_seed(*key, place)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(seed).state
        elif isinstance(generator, torch.Generator):
            generator.manual_seed(seed)
        else:
            generator.seed(seed if isinstance(generator, random.Random) else seed % 2**32)


def _generators_of(dataset: object) -> list[Any]:
    return [value for part in linked(dataset) for value in vars(part).values() if isinstance(value, GENERATORS)]


@functools.cache
def _workers_generators() -> list[Any]:
    info = data.get_worker_info()
    return _generators_of(info and info.dataset)


def _arrive(key: Key, index: Any) -> Any:
    _reseed_for_fetch(key, _workers_generators())
    return index


class _Seeded:
    """An index on its way to a worker. Unpickling it, just before its fetch, reseeds that worker."""

    def __init__(self, key: Key, index: Any) -> None:
        self.key, self.index = key, index

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.key, self.index)


class _Rest:
    """A sampler that gives what is left of one pass, however often a DataLoader begins to iterate it."""

    indices: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.indices


def _start_worker(own: Callable[[int], None] | None, worker_id: int) -> None:
    ignore_stop_signals()
    if own:
        own(worker_id)


def keeps_state(dataset: object) -> bool:
    """Whether a pass over an iterable dataset may depend on the passes before it."""
    methods = (getattr(type(dataset), name, None) for name in ("__iter__", "__next__"))
    steps = (step for method in methods if hasattr(method, "__code__") for step in dis.get_instructions(method))  # type: ignore[arg-type]
    return bool(_generators_of(dataset)) or any(step.opname == "STORE_ATTR" for step in steps)


class StandIn:
    """Iterated in a loader's place. For its first `to_skip` batches it gives None.

    A DataLoader with a sampler skips indices, and loads nothing. Any other loader is replayed.
    """

    def __init__(self, loader: Any, rank: int) -> None:
        self.loader = self.working = loader
        self.key: Key = ()
        self.iterator: Iterator[Any] = iter(())
        self.rank, self.to_skip, self.passes = rank, 0, itertools.count()
        self.positions_itself = isinstance(loader, TrainingLoader | EvaluationLoader)
        is_stock = getattr(type(loader), "__iter__", None) is data.DataLoader.__iter__
        self.has_sampler = is_stock and not isinstance(loader.dataset, data.IterableDataset)
        if is_stock:
            self._copy_loader()
        self.generators = _generators_of(loader.dataset) if self.has_sampler else []
        self.is_stateful = hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")

    def stateful_parts(self) -> list[Any]:
        """Whatever decides the order. Lehr's own loaders have none, and a map's examples are not looked at."""
        if self.positions_itself or self.is_stateful:
            return []
        examples = {id(part) for part in linked(self.loader.dataset)} if self.has_sampler else set()
        return [part for part in linked(self.loader) if id(part) not in examples]

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        key = (*self.key, next(self.passes))  # beside a longer loader, it makes several passes in an epoch
        if self.positions_itself:
            yield from itertools.repeat(None, self.to_skip)
            yield from self.loader
        elif self.has_sampler:
            yield from self._sampled(key)
        else:
            streams.reseed_all(*key)
            self.iterator = iter(self.working)
            yield from _reseeding(self.iterator, key)

    def close(self) -> None:
        internals.stop_workers(self.iterator)

    def _copy_loader(self) -> None:
        loader, self.rest = self.loader, _Rest()
        start = functools.partial(_start_worker, loader.worker_init_fn)
        changed: dict[str, Any] = {"_iterator": None, "worker_init_fn": start}
        if self.has_sampler:
            changed |= {"sampler" if loader.batch_sampler is None else "batch_sampler": self.rest}
            changed["generator"] = torch.Generator()  # the user's own is left to the sampler
        elif not keeps_state(loader.dataset):
            changed["persistent_workers"] = False  # only a new worker can be seeded before it starts to iterate
        self.working = copy.copy(loader)
        vars(self.working).update(changed)

    def _sampled(self, key: Key) -> Iterator[Any]:
        loader = self.loader
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        streams.reseed_all(*key)
        inner = sampler.sampler if type(sampler) is data.BatchSampler else sampler
        indices = enumerate(iter(sampler) if type(inner) in _DRAW_ONLY_AT_FIRST else _reseeding(sampler, key))
        for _ in itertools.islice(indices, self.to_skip):
            self.to_skip -= 1
            yield None
        if self.to_skip:
            return

        def seeded() -> Iterator[Any]:
            for number, index in indices:
                fetch = (*key, "fetch", self.rank, number)
                if not loader.num_workers:
                    _reseed_for_fetch(fetch, self.generators)
                yield _Seeded(fetch, index) if loader.num_workers else index

        self.rest.indices = seeded()
        self.iterator = iter(self.working)
        yield from self.iterator


def _reseeding(items: Iterable[Any], key: Key) -> Iterator[Any]:
    """Each item is made in a stream of its own, whatever was drawn in between."""
    for number, item in enumerate(items):
        yield item
        streams.reseed_all(*key, number)


class Loaders:
    """The stand-ins for one loop's loaders, and the state from which their order follows."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.stand_ins: list[StandIn] = []
        self.watched: list[Attributes] = []
        self.waiting: dict[str, Any] | None = None

    @property
    def originals(self) -> list[Any]:
        return [each.loader for each in self.stand_ins]

    def standing_in_for(self, loaders: list[Any]) -> list[StandIn]:
        if list(map(id, self.originals)) != list(map(id, loaders)):
            self.close()
            self.stand_ins = [StandIn(loader, self.rank) for loader in loaders]
            known = {id(watched.owner): watched for watched in self.watched}  # a sampler may outlive its loader
            parts = (part for each in self.stand_ins for part in each.stateful_parts())
            self.watched = [known.get(id(part)) or Attributes(part, _ignored(part)) for part in parts]
        if self.waiting:
            self.restore(self.waiting)
        return self.stand_ins

    def capture(self) -> dict[str, Any] | None:
        if not self.stand_ins:
            return self.waiting
        own = [each.loader.state_dict() for each in self.stand_ins if each.is_stateful]
        return {"attributes": [watched.changes() for watched in self.watched], "own": copy.deepcopy(own)}

    def restore(self, state: dict[str, Any] | None) -> None:
        """Now, or once Lightning has asked for the loaders."""
        self.waiting = None if self.stand_ins else state
        if state and self.stand_ins:
            for watched, changes in zip(self.watched, state["attributes"], strict=False):
                watched.restore(changes, torch.device("cpu"))
            for each, own in zip((each for each in self.stand_ins if each.is_stateful), state["own"], strict=False):
                each.loader.load_state_dict(own)

    def batches(self, fetch: Callable[[], Any], key: Key, done: int = 0) -> Iterator[Any]:
        """One pass, of which `done` batches are over."""
        for place, each in enumerate(self.stand_ins):
            each.key, each.to_skip, each.passes = (*key, place), done, itertools.count()
        batches = iter(fetch, None)
        for _ in itertools.islice(batches, done):
            pass
        return batches

    def close(self) -> None:
        for each in self.stand_ins:
            each.close()


def _ignored(part: object) -> frozenset[str]:
    """A sampler's `data_source` may be a list of all the examples."""
    return _OF_A_DATALOADER if isinstance(part, data.DataLoader) else frozenset({"data_source", "dataset"})
