"""Frozen networks in whose features images are compared: a published one, or a run of the image classifier.

A run's config has the name as NAME@VERSION, with the hub's commit or a digest of the weights.
"""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from lehr.core import ensemble, fingerprint, streams
from lehr.core.rebuilding import TASK_KEY, name_of, rebuild
from lehr.errors import InputError
from lehr.files import hub
from lehr.storage.checkpoints import Checkpoints
from lehr.storage.folder import RunFolder
from lehr.tasks.image.classifier import ImageClassifier
from lehr.tasks.image.dinov2 import DinoV2
from lehr.tasks.image.resnet import DEPTHS, ResNet

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Features(nn.Module):
    """It takes (batch, channels, size, size) images with pixels from 0 to 1, and scales them to `side`."""

    resampling: Tensor
    normalisation: Tensor

    def __init__(self, network: Any, size: int, side: int, channels: int = 3, classes: Sequence[str] = ()) -> None:
        """A network with `classes` is a classifier of Lehr's. The others were trained on ImageNet's colours."""
        super().__init__()
        self.network, self.side, self.classes = network, side, list(classes)
        # As a matrix, since the gradient of `interpolate` is not deterministic on a GPU.
        resampling = nn.functional.interpolate(
            torch.eye(size)[None, None], (side, size), mode="bicubic", antialias=True
        )
        self.register_buffer("resampling", resampling[0, 0])
        normalisation = ([0.0] * channels, [1.0] * channels) if classes else _IMAGENET
        self.register_buffer("normalisation", torch.tensor(normalisation)[..., None, None])
        self.requires_grad_(False).eval()

    def maps(self, images: Tensor) -> list[Tensor]:
        return self.to(images.device).network.maps(self._fitted(images))

    def embed(self, images: Tensor) -> Tensor:
        """(batch, features), in full precision whatever the run's is."""
        with torch.autocast(images.device.type, enabled=False):
            parts = images.float().split(max(1, 2**18 // self.side**2))
            return torch.cat([self.to(images.device).network.embed(self._fitted(part)) for part in parts])

    def _fitted(self, images: Tensor) -> Tensor:
        mean, deviation = self.normalisation
        images = images.mean(1, keepdim=True) if len(mean) == 1 else images
        return (self.resampling @ images @ self.resampling.T - mean) / deviation


def perceptual_distance(maps: Sequence[Tensor], other_maps: Sequence[Tensor]) -> Tensor:
    """LPIPS without its learnt weights (Zhang et al. 2018): the mean squared distance between unit feature vectors."""

    def unit(features: Tensor) -> Tensor:
        return features.float() * (features.float().square().sum(1, keepdim=True) + 1e-6).rsqrt()

    pairs = zip(maps, other_maps, strict=True)
    return torch.stack([(unit(one) - unit(other)).square().sum(1).mean() for one, other in pairs]).mean()


def pinned(name: str) -> str:
    """NAME@VERSION, from a name with or without a version."""
    if _parted(name)[1]:
        return name
    if not hub.is_local(name):
        return f"{name}@{hub.Source(name).pinned('config.json').revision}"
    return f"{hub.absolute(name)}@{_digest(_read(name, None)[1])}"


@functools.lru_cache(2)
def load(pinned_name: str, size: int) -> Features:
    """For images of this size. A published network sees them at twice their side, from 56 to 224 pixels."""
    name, version = _parted(pinned_name)
    if Path(name).is_absolute() and not hub.is_local(name):
        raise InputError(
            f"{name}, whose features this run uses, is no longer there.\n"
            "Put it back or, for a judge, give its new place as model.judge."
        )
    settings, weights = _read(name, version)
    if hub.is_local(name) and version != _digest(weights):
        raise InputError(f"the weights of {name} have changed since this run was made with its features.")
    side = min(max(2 * size, 56), 224)
    with streams.apart("weights"), torch.inference_mode(False):
        try:
            if "info" in settings:
                classifier: Any = rebuild(ImageClassifier, settings, {})
                classifier.load_state_dict(weights)
                images = classifier.images
                return Features(classifier.network, size, images.size, images.channels, images.classes)
            if settings.get("model_type") == "dinov2":
                side -= side % settings["patch_size"]
                return Features(DinoV2(settings, weights, side), size, side)
            return Features(ResNet(DEPTHS[settings["architecture"]], weights), size, side)
        except (KeyError, RuntimeError) as error:
            raise InputError(f"the weights of {name} do not fit its config.json.") from error


def _parted(name: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"(.+)@([0-9a-f]{40}|[0-9a-f]{16})", name)
    return (found[1], found[2]) if found else (name, None)


def _digest(weights: dict[str, Tensor]) -> str:
    return fingerprint(*(weights[name].float() for name in sorted(weights)))


def _read(name: str, version: str | None) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A classifier's blueprint or a published config, and the weights."""
    if hub.is_local(name) and (run := RunFolder(Path(name).expanduser())).holds_run:
        checkpoint = Checkpoints(run.checkpoints).for_use("best")
        if checkpoint.get(TASK_KEY, {}).get("class") != name_of(ImageClassifier):
            raise InputError(f"{name} is not a run of model=image_classifier, so it has no features to compare in.")
        if any(ensemble.PREFIX in weight for weight in checkpoint["state_dict"]):
            raise InputError(f"{name} is a BatchEnsemble, whose members each have features of their own.")
        return checkpoint[TASK_KEY], checkpoint["state_dict"]
    source = hub.Source(name, version)
    settings = hub.read_settings(source.require("config.json"))
    if settings.get("architecture") not in DEPTHS and (
        settings.get("model_type") != "dinov2" or settings.get("use_swiglu_ffn")
    ):
        raise InputError(
            f"Lehr cannot take features from {name}. It can from a DINOv2 up to the large one, such as\n"
            "facebook/dinov2-small, from timm's ResNet-18 or ResNet-34, and from a run of model=image_classifier."
        )
    try:
        return settings, load_file(path := source.require("model.safetensors"))
    except (SafetensorError, OSError) as error:
        raise InputError(f"cannot read {path}: {error}.") from error
