"""Which metrics a report shows, what they are called, and which way is better."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from lehr.reports.grouping import Comparison
from lehr.storage.folder import tested_names

_SPLITS = {"val": "Val.", "valid": "Val.", "validation": "Val.", "test": "Test", "train": "Train"}
_SPLIT = re.compile(rf"^({'|'.join(_SPLITS)})[/_]|[/_]({'|'.join(_SPLITS)})$")
_STANDARD = {
    "min": r"loss|nll|mse|rmse|mae",
    "max": r"acc|accuracy|f1|(macro|micro)_f1|auroc|mrr|hits@\d+|psnr|ssim",
}
"""Whole names that mean the same in anyone's module."""
_OF_LEHRS_MODELS = {
    "min": r"mr|ece|epsilon|(min_)?[af]de(_px)?|kde_nll|collision_rate|(pixel_frechet|feature)_distance|condition_rmse",
    "max": r"class_agreement|feature_(precision|recall)",
}
_CAPITALS = {"mrr", "mr", "psnr", "ssim", "ade", "fde", "kde", "nll", "ece", "mse", "rmse", "mae", "f1", "auroc"}


@dataclass(frozen=True)
class Choice:
    """The metrics that were asked for, if any, and the directions that were given with them."""

    names: list[str] = field(default_factory=list)
    modes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Choice":
        """Each is NAME, NAME:min or NAME:max."""
        parts = [re.split(r":(?=(?:min|max)$)", word) for word in words]
        return cls(list(dict.fromkeys(part[0] for part in parts)), {part[0]: part[1] for part in parts if part[1:]})

    def columns(self, comparison: Comparison) -> list[str]:
        """By default the monitored metric, its test twin and the other test metrics; without those, all there are."""
        names = final_names(comparison)
        if chosen := [name for name in self.names if name in names]:
            return chosen
        tested = [name for run in comparison.runs for name in tested_names(run.record)]
        wanted = dict.fromkeys([comparison.monitor, comparison.monitor.replace("val", "test", 1), *tested])
        return [name for name in wanted if name in names] or names

    def mode(self, name: str, comparison: Comparison) -> str | None:
        """Whether the "min" or the "max" is best. None if neither the user, the runs nor the name itself says."""
        if name in self.modes:
            return self.modes[name]
        stem, configs = _stem(name), [run.config for run in comparison.runs]
        callbacks = [each for c in configs if isinstance(c.get("callbacks"), dict) for each in c["callbacks"].values()]
        for stated in (
            self.modes.items(),
            [(comparison.monitor, configs[0]["monitor"]["mode"])],
            [(each.get("monitor"), each.get("mode")) for each in callbacks if isinstance(each, dict)],
        ):
            modes = {mode for metric, mode in stated if mode in ("min", "max") and _stem(str(metric)) == stem}
            if modes:
                return modes.pop() if len(modes) == 1 else None
        is_lehrs = all(str(group.settings.get("model._target_")).startswith("lehr.") for group in comparison.groups)
        patterns = [*_STANDARD.items(), *(_OF_LEHRS_MODELS.items() if is_lehrs else ())]
        return next((mode for mode, pattern in patterns if re.fullmatch(pattern, stem, re.IGNORECASE)), None)


def final_names(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(name for group in comparison.groups for name in group.metrics))


def headings(names: Sequence[str]) -> list[str]:
    """Such as "Test MRR" for test/mrr. Names that would then look alike stay as they are."""
    texts = list(map(_heading, names))
    return [text if texts.count(text) == 1 else name for name, text in zip(names, texts, strict=True)]


def _heading(name: str) -> str:
    split = _SPLIT.search(name)
    words = re.split(r"(?<=[^\W_])[_/](?=[^\W_])", _SPLIT.sub("", name, count=1))
    words = [word.upper() if word in _CAPITALS else re.sub(r"^hits@", "Hits@", word) for word in words]
    return " ".join([_SPLITS[split[1] or split[2]], *words] if split else words)


def _stem(name: str) -> str:
    """What val/acc, test_acc and acc/test have in common."""
    name = name.removesuffix("_epoch")
    return _stem(_SPLIT.sub("", name)) if _SPLIT.search(name) else name
