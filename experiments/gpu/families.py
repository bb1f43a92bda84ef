"""Each family's settings, tolerances and peer. docs/gpu-check.md gives the tolerances' reasons."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from benchmarks import peers
from figures.cells import one

from lehr.values import Config

IN_FLOAT32, IN_TF32_OR_DISCRETE = 0.001, 0.01
"""How far a metric of the same weights may differ between devices, as a share of itself."""

STEPS = 120

DEVIATIONS = 6
"""How far a run may end from the CPU's. A GPU draws other random numbers, so its run is like another seed's."""


@dataclass(frozen=True)
class Peer:
    """`speed` takes the timed run's config and data counts, a number of steps and a device."""

    name: str
    package: str
    speed: Callable[[Config, dict[str, Any], int, str], float]


@dataclass(frozen=True)
class Family:
    """The strings override the family's preset. With `first_stage`, it trains on the codes of a `vqvae` run."""

    metric: str
    rounding: float
    timed: str
    tiny: str
    peer: Peer | None = None
    always: str = ""
    first_stage: bool = False


def pykeen_speed(config: Config, counts: dict[str, Any], steps: int, device: str) -> float:
    model, batch, sizes = config["model"], config["data"]["batch_size"], (counts["entities"], counts["relations"])
    triples = torch.stack([torch.randint(size, (steps * batch,)) for size in (*sizes, sizes[0])], dim=1)
    return peers.pykeen_training(triples, *sizes, model["dim"], model["negatives"], batch, device)[1]


def bert_speed(config: Config, counts: dict[str, Any], steps: int, device: str) -> float:
    model, data = config["model"], config["data"]
    sizes = model["layers"], model["width"], model["vocab_size"], data["batch_size"], data["seq_len"]
    return peers.bert_speed(*sizes, steps, device)


def gpt2_speed(config: Config, counts: dict[str, Any], steps: int, device: str) -> float:
    model, data, stage = config["model"], config["data"], config["first_stage"]["model"]
    codes = stage["codebook_size"], (data["size"] // stage["downsample"]) ** 2
    gpt2 = peers.gpt2(model["layers"], model["width"], model["heads"], *codes)
    return peers.gpt2_speed(gpt2, data["batch_size"], steps, device)


FAMILIES = {
    "transe": Family(
        metric="test/mrr",
        rounding=IN_TF32_OR_DISCRETE,
        timed="model.dim=200 model.negatives=64 data.batch_size=1024",
        tiny="model.dim=8 model.negatives=4 data.batch_size=64",
        peer=Peer("PyKEEN", "pykeen", pykeen_speed),
    ),
    **{
        name: Family("test/mrr", IN_TF32_OR_DISCRETE, timed="", tiny="model.dim=8 data.batch_size=64")
        for name in ("complex", "distmult", "rotate", "tucker")
    },
    "trajectory": Family(
        metric="test/min_ade",
        rounding=IN_TF32_OR_DISCRETE,
        timed="",
        tiny="data.steps=300 data.batch_size=16 model.hidden=4 model.width=4",
    ),
    "bert": Family(
        metric="test/loss",
        rounding=IN_FLOAT32,
        timed="model.layers=4 model.width=256 model.vocab_size=30522 data.seq_len=128",
        tiny="model.layers=1 model.width=8 model.vocab_size=2000 data.seq_len=16 data.eval_blocks=8",
        peer=Peer("transformers", "transformers", bert_speed),
    ),
    "text_classifier": Family(
        metric="test/loss",
        rounding=IN_FLOAT32,
        timed="model.layers=4 model.width=256",
        tiny="model.layers=1 model.width=8 data.seq_len=16",
    ),
    "vqvae": Family(
        metric="test/psnr",
        rounding=IN_TF32_OR_DISCRETE,
        timed="",
        tiny="data.count=144 data.batch_size=8 model.width=4 model.blocks=0",
    ),
    "vqgan": Family(
        metric="test/psnr",
        rounding=IN_TF32_OR_DISCRETE,
        timed="",
        tiny="data.count=144 data.batch_size=8 model.width=4 model.blocks=0 model.discriminator_width=2",
        always="model.adversarial_start=50 model.adversarial_weight=0.1",
    ),
    "image_classifier": Family(
        metric="test/loss",
        rounding=IN_TF32_OR_DISCRETE,
        timed="",
        tiny="data.count=144 data.batch_size=8 model.width=2",
        always="optimizer.lr=0.0005",
    ),
    "maskgit": Family(
        metric="test/loss",
        rounding=IN_FLOAT32,
        timed="",
        tiny="data.count=144 data.batch_size=8 model.layers=1 model.width=8",
        always="model.test_samples=64",
        first_stage=True,
    ),
    "vq_transformer": Family(
        metric="test/loss",
        rounding=IN_FLOAT32,
        timed="",
        tiny="data.count=144 data.batch_size=8 model.layers=1 model.width=8",
        peer=Peer("GPT-2", "transformers", gpt2_speed),
        always="model.test_samples=64",
        first_stage=True,
    ),
}


def over_seeds(name: str) -> list[float]:
    """The family's metric on the CPU for each seed, as `make reproduce` has recorded it."""
    return one(f"short_{name}")["metrics"][FAMILIES[name].metric]
