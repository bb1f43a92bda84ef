"""The second stage beside transformers' GPT-2: 4 layers, 128 wide, 256 codes, 49 to an image, batch 64, no dropout.

And MaskGIT's sampling beside the causal transformer's, at the same size, for 49 and for 256 codes.
"""

import statistics
import tempfile
from pathlib import Path
from typing import Any

from measuring import SOURCE, apart, paired_milliseconds, show, take_turns, training_in_turns

SETTINGS = "model=vq_transformer data.count=1800 first_stage.trainer.max_steps=5 model.test_samples=0"


def peer() -> Any:
    from peers import gpt2

    return gpt2(layers=4, width=128, heads=4, vocabulary=256, length=49)


def gpt2_in_turns() -> None:
    from peers import gpt2_step

    take_turns(gpt2_step(peer(), 64))


def training_speeds() -> list[float]:
    """Lehr's and the peer's. They differ by less than a shared machine drifts, so the two take turns."""
    with tempfile.TemporaryDirectory() as name:
        sides = [(training_in_turns(Path(name), SETTINGS.split()), SOURCE), (["-m", "bench_vq"], SOURCE)]
        return [64_000 / statistics.median(times) for times in paired_milliseconds(sides, 2, Path(name))]


def gpt2_sampling() -> float:
    import torch
    from peers import calls_a_second

    model, start = peer().eval(), torch.randint(256, (64, 1))
    options = {"attention_mask": torch.ones_like(start), "max_new_tokens": 49, "do_sample": True, "top_k": None}
    return 64 * calls_a_second(lambda: model.generate(start, use_cache=True, **options), 10)


def lehr_sampling() -> float:
    """Codes alone, as for the peer."""
    import torch
    from peers import calls_a_second

    from lehr.config import Catalog, compose
    from lehr.tasks.image.sampling import Sampling
    from lehr.training.assembly import assemble

    task = assemble(compose([*SETTINGS.split(), "trainer=cpu"], Catalog()), Catalog()).task.eval()
    return 64 * calls_a_second(lambda: task.generate(torch.arange(64) % 36, Sampling()), 10)


def sampling_speeds(size: int, count: int) -> list[float]:
    """Images a second, as codes, of the causal transformer and of MaskGIT in eight passes. Neither has guidance."""
    import torch
    from peers import calls_a_second

    from lehr.memory import keep_freed_memory
    from lehr.tasks.image import VQVAE, Images, MaskGIT, VQTransformer

    keep_freed_memory()
    data, labels = Images(1, size, list("0123456789"), 0, False, ""), torch.arange(count) % 10
    tasks = (cls(data, VQVAE(data)).eval().requires_grad_(False) for cls in (VQTransformer, MaskGIT))
    calls = 20 if count == 1 else 3
    return [count * calls_a_second(lambda task=task: task.generate(labels, task.sampling()), calls) for task in tasks]


def main() -> None:
    ours, theirs = training_speeds()
    show("VQ-transformer, training images a second", ours, "GPT-2", theirs, "1×")
    show("VQ-transformer, sampled images a second", apart(lehr_sampling), "GPT-2", apart(gpt2_sampling), "1.6×")
    for size in (28, 64):
        for count in (1, 64):
            causal, parallel = apart(sampling_speeds, size, count)
            show(
                f"MaskGIT, images a second, {(size // 4) ** 2} codes, {count} at once",
                parallel,
                "causal",
                causal,
                "no bar",
            )


if __name__ == "__main__":
    gpt2_in_turns()
