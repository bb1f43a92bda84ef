"""Giving a new model those of a parent's weights that fit it."""

import logging
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from lehr.config import Config
from lehr.core import Task
from lehr.core.patterns import as_parts, chosen, listed
from lehr.errors import InputError
from lehr.training.parents import Parent
from lehr.values import differences, spelled

log = logging.getLogger(__name__)


@dataclass
class Match:
    """Which of a parent's weights fit. `weights` is ready for `load_state_dict`; the others are for a message."""

    weights: dict[str, Tensor] = field(default_factory=dict)
    resized: dict[str, str] = field(default_factory=dict)
    fresh: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    by_place: list[str] = field(default_factory=list)
    """Those whose rows have names, which the parent did not give."""
    renaming: str = ""

    def lines(self) -> list[str]:
        loaded = [name for name in self.weights if name not in self.resized]
        every = [*self.weights, *self.fresh]
        lines = [f"loaded{self.renaming}: {as_parts(loaded, every)}"] * bool(loaded)
        lines += [f"resized: {name}, {remark}" for name, remark in self.resized.items()]
        for reason in dict.fromkeys(self.fresh.values()):
            names = [name for name, why in self.fresh.items() if why == reason]
            lines += [f"left fresh, {reason}: {as_parts(names, every)}"]
        return [line.replace("\n", "\n  ") for line in lines + [f"not used: {listed(self.unused)}"] * bool(self.unused)]


@dataclass(frozen=True)
class WarmStart:
    parent: Parent
    excepted: Sequence[str]
    info: Any
    """The new run's `Splits.info`, if it has one."""
    model: Config

    def apply(self, module: nn.Module) -> None:
        match = self.match(module)
        module.load_state_dict(own := module.state_dict() | match.weights)
        place = f" at step {self.parent.record['step']:,}" if "step" in self.parent.record else ""
        said = "\n".join([f"Starting from {self.parent.record['path']}{place}", *match.lines()])
        log.info("%s", said.replace("\n", "\n  "))
        if match.by_place:
            log.warning("The parent does not name the rows of %s, so they are taken in order.", listed(match.by_place))
        if isinstance(module, Task) and (old := self._parents_info()) and (seen := module.leak(self.info, old)):
            log.warning("The parent trained on %s, so these figures will be too good. Keep the splits in files.", seen)
        stage = {name: each for name, each in self.parent.weights.items() if name.startswith("first_stage.")}
        if isinstance(module, Task) and any(name in own and not each.equal(own[name]) for name, each in stage.items()):
            log.warning("The parent had another first stage, so what it learnt may not apply to this one's codes.")

    def match(self, module: nn.Module) -> Match:
        own = {name: each for name, each in module.state_dict(keep_vars=True).items() if isinstance(each, Tensor)}
        derived = getattr(module, "not_inherited", ())
        own = {name: each for name, each in own.items() if not name.startswith(derived)}
        theirs, renaming = _under_own_names(self.parent.weights, own)
        match, (old_rows, new_rows) = Match(renaming=renaming), self._row_names(module)
        excepted = set(chosen(list(own), self.excepted, "init_except"))
        for name, new in own.items():
            if name in excepted or (old := theirs.get(name)) is None:
                match.fresh[name] = "as asked" if name in excepted else "as the parent has none"
            elif name in old_rows and name in new_rows and old.shape[1:] == new.shape[1:]:
                _take_rows(match, name, old, new, old_rows[name], new_rows[name])
            elif _fits(old, new):
                match.weights[name] = old
                match.by_place += [name] * (name in new_rows)
            else:
                match.fresh[name] = "as the parent's has another shape"
        taken = {id(own[name]): each for name, each in match.weights.items()}  # a tied weight has several names
        match.weights |= {name: taken[id(own[name])] for name in match.fresh if id(own[name]) in taken}
        match.fresh = {name: reason for name, reason in match.fresh.items() if name not in match.weights}
        match.unused = [name for name in theirs if name not in own and not name.startswith(derived)]
        # A bias may fit by chance a model of quite another width.
        weights = {name: each for name, each in own.items() if isinstance(each, nn.Parameter)}
        matrices = {name for name, each in weights.items() if nn.parameter.is_lazy(each) or each.ndim > 1}
        if (matrices or weights.keys()).isdisjoint(match.weights):
            raise InputError(self._why_nothing_fits(own, theirs))
        return match

    def _row_names(self, module: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.info is None or not hasattr(module, "row_names"):
            return {}, {}
        return module.row_names(old) if (old := self._parents_info()) else {}, module.row_names(self.info)

    def _parents_info(self) -> Any:
        with suppress(TypeError):  # it has none, or that of another family
            return type(self.info)(**self.parent.info or {})
        return None

    def _why_nothing_fits(self, own: dict[str, Tensor], theirs: dict[str, Tensor]) -> str:
        lines = [f"init_from={self.parent.record['path']}: none of its layers fits this model."]
        if misfits := [name for name in own if name in theirs and own[name].shape[1:] != theirs[name].shape[1:]]:
            name, changed = misfits[0], differences(self.parent.model or self.model, self.model)
            lines += [f"{name} is {list(theirs[name].shape)} there, and {list(own[name].shape)} here."]
            keys = " ".join(f"model.{key}={spelled(old)}" for key, (old, _) in changed.items())
            lines += [f"It was trained with {keys}."] * bool(keys)
        elif own.keys() & theirs.keys():
            lines += ["Its rows stand for other things, or init_except leaves nothing."]
        else:
            lines += [f"It has {listed(theirs)}", f"This model has {listed(own)}"]
        return "\n".join(lines)


def _fits(old: Tensor | None, new: Tensor) -> bool:
    return old is not None and (nn.parameter.is_lazy(new) or old.shape == new.shape)


def _take_rows(
    match: Match, name: str, old: Tensor, new: Tensor, old_names: Sequence[Hashable], new_names: Sequence[Hashable]
) -> None:
    old_names, new_names = old_names[: len(old)], new_names[: len(new)]
    if old.shape == new.shape and old_names == new_names:
        match.weights[name] = old
        return
    places = {each: place for place, each in enumerate(old_names)}
    if not (pairs := [(place, places[each]) for place, each in enumerate(new_names) if each in places]):
        match.fresh[name] = "as no row has a name that the parent knows"
        return
    here, there = torch.tensor(pairs).unbind(1)
    match.weights[name] = new.detach().cpu().index_copy(0, here, old[there].to(new.dtype))
    counts = len(pairs), len(new) - len(pairs), len(old) - len(pairs)
    match.resized[name] = "{:,} rows matched by name, {:,} fresh, {:,} dropped".format(*counts)


def _under_own_names(weights: dict[str, Tensor], own: dict[str, Tensor]) -> tuple[dict[str, Tensor], str]:
    """The parent's weights under this module's names, which `torch.compile` or an outer module may have changed."""
    bare = {name.replace("_orig_mod.", ""): name for name in own}
    weights = {name.replace("_orig_mod.", ""): each for name, each in weights.items()}
    dropped, added = ("", "") if weights.keys() & bare.keys() else _prefixes(weights, {k: own[bare[k]] for k in bare})
    renamed = {
        added + name.removeprefix(dropped) if name.startswith(dropped) else name: each for name, each in weights.items()
    }
    remark = f", with its {dropped}* as {added}*" if dropped or added else ""
    return {bare.get(name, name): each for name, each in renamed.items()}, remark


def _prefixes(weights: dict[str, Tensor], own: dict[str, Tensor]) -> tuple[str, str]:
    """The parent's and the module's first parts of names, below which most weights fit."""

    def below(tensors: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
        prefixes = dict.fromkeys(["", *(name.partition(".")[0] + "." for name in tensors if name.count(".") > 1)])
        return {p: {name.removeprefix(p): t for name, t in tensors.items() if name.startswith(p)} for p in prefixes}

    counts = {
        (dropped, added): sum(_fits(old.get(name), each) for name, each in new.items())
        for dropped, old in below(weights).items()
        for added, new in below(own).items()
    }
    best = [pair for pair, count in counts.items() if count == max(counts.values()) > 0]
    if len(best) > 1:
        ways = " or ".join(f"its {dropped}* as {added}*" for dropped, added in best[:3])
        raise InputError(f"init_from: the weights fit in several ways: {ways}.\nSave them under this model's names.")
    return best[0] if best else ("", "")
