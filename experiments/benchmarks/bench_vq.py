"""The second stage beside transformers' GPT-2: 4 layers, 128 wide, 256 codes, 49 to an image, batch 64, no dropout."""

import time
from collections.abc import Callable

from measuring import apart, lehr_run, show

SETTINGS = "model=vq_transformer data.count=1800 first_stage.trainer.max_steps=5 model.test_samples=0"


def images_a_second(batch_of_64: Callable[[], object], repeats: int) -> float:
    batch_of_64()
    began = time.perf_counter()
    for _ in range(repeats):
        batch_of_64()
    return 64 * repeats / (time.perf_counter() - began)


def gpt2_figures() -> tuple[float, float]:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": None, "eos_token_id": None}
    # Exact GELU, which is one fused operation; its default form would slow it.
    config = GPT2Config(
        vocab_size=256, n_positions=50, n_embd=128, n_layer=4, n_head=4, activation_function="gelu", **no_dropout
    )
    model, codes = GPT2LMHeadModel(config).train(), torch.randint(256, (64, 50))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def train() -> None:
        logits = model(codes[:, :-1], use_cache=False).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), codes[:, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    training, start = images_a_second(train, 45), codes[:, :1]
    options = {"attention_mask": torch.ones_like(start), "max_new_tokens": 49, "do_sample": True, "top_k": None}
    return training, images_a_second(lambda: model.eval().generate(start, use_cache=True, **options), 10)


def lehr_sampling() -> float:
    """Codes alone, as for the peer."""
    import torch

    from lehr.config import Catalog, compose
    from lehr.tasks.image.sampling import Sampling
    from lehr.training.assembly import assemble

    task = assemble(compose([*SETTINGS.split(), "trainer=cpu"], Catalog()), Catalog()).task.eval()
    return images_a_second(lambda: task.generate(torch.arange(64) % 36, Sampling()), 10)


def main() -> None:
    training, sampling = apart(gpt2_figures)
    show(
        "VQ-transformer, training images a second",
        apart(lehr_run, SETTINGS, 60)["examples_per_second"],
        "GPT-2",
        training,
        "1×",
    )
    show("VQ-transformer, sampled images a second", apart(lehr_sampling), "GPT-2", sampling, "1.6×")
