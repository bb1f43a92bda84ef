"""The specialist libraries' training, for `make bench` and `make gpu-check`. Each speed is in examples a second.

transformers' batches are made beforehand, so it pays nothing for loading or masking.
"""

import logging
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch


def calls_a_second(work: Callable[[], object], repeats: int, device: str = "cpu") -> float:
    """After one call to warm up."""
    wait = torch.get_device_module(device).synchronize
    work()
    wait()
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    wait()
    return repeats / (time.perf_counter() - began)


def pykeen_training(
    triples: torch.Tensor,
    entities: int,
    relations: int,
    dim: int,
    negatives: int,
    batch: int,
    device: str = "cpu",
    name: str = "TransE",
) -> tuple[Any, float]:
    """The model, and its speed over one epoch: independent negatives, Adam, no regulariser, and for TransE L1."""
    from pykeen import models
    from pykeen.training import SLCWATrainingLoop
    from pykeen.triples import CoreTriplesFactory

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    factory = CoreTriplesFactory(triples, entities, relations)
    own = {"scoring_fct_norm": 1} if name == "TransE" else {"regularizer": None}
    model = getattr(models, name)(triples_factory=factory, embedding_dim=dim, random_seed=0, **own).to(device)
    sampling = {"negative_sampler_kwargs": {"num_negs_per_pos": negatives}}
    loop = SLCWATrainingLoop(
        model=model, triples_factory=factory, optimizer="adam", automatic_memory_optimization=False, **sampling
    )
    options, epochs = {"batch_size": batch, "use_tqdm": False, "pin_memory": False}, iter((1, 2))

    def train() -> None:
        loop.train(factory, num_epochs=(epoch := next(epochs)), continue_training=epoch > 1, **options)

    return model, len(triples) * calls_a_second(train, 1, device)


def bert_speed(
    layers: int, width: int, vocabulary: int, batch: int, length: int, steps: int, device: str = "cpu"
) -> float:
    """BertForMaskedLM with 15% masked and no dropout."""
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": max(1, width // 64)}
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    model = BertForMaskedLM(BertConfig(vocab_size=vocabulary, intermediate_size=4 * width, **sizes, **no_dropout))
    ids = torch.randint(1, vocabulary, (batch, length), device=device)
    labels = ids.where(torch.rand(ids.shape, device=device) < 0.15, -100)
    return batch * calls_a_second(_step(model, lambda: model(input_ids=ids, labels=labels).loss, device), steps, device)


def fine_tuning_speed(name: str, steps: int, dropout: float) -> float:
    """Texts a second, on random batches of BANKING77 that are tokenised beforehand and padded to their longest."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    from lehr.tasks.text.labelled_sources import Banking77

    train, tokenizer = Banking77(tokenizer=name, batch_size=32).splits.train, AutoTokenizer.from_pretrained(name)
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=77, **rates)
    batches = iter(
        [
            tokenizer([train.documents[each][0] for each in rows], padding=True, return_tensors="pt")
            | {"labels": train.targets[rows]}
            for rows in torch.randperm(len(train), generator=torch.Generator().manual_seed(0)).split(32)
        ]
    )
    return 32 * calls_a_second(_step(model, lambda: model(**next(batches)).loss, "cpu"), steps, "cpu")


def gpt2(layers: int, width: int, heads: int, vocabulary: int, length: int) -> Any:
    """With no dropout, and with the exact GELU, which is one fused operation; its default form would slow it."""
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": vocabulary, "n_positions": length + 1, "n_embd": width, "n_layer": layers, "n_head": heads}
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": None, "eos_token_id": None}
    return GPT2LMHeadModel(GPT2Config(activation_function="gelu", **sizes, **no_dropout))


def gpt2_speed(model: Any, batch: int, steps: int, device: str = "cpu") -> float:
    return batch * calls_a_second(gpt2_step(model, batch, device), steps, device)


def gpt2_step(model: Any, batch: int, device: str = "cpu") -> Callable[[], None]:
    codes = torch.randint(model.config.vocab_size, (batch, model.config.n_positions), device=device)

    def loss() -> torch.Tensor:
        logits = model(codes[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), codes[:, 1:].flatten())

    return _step(model, loss, device)


def _step(model: torch.nn.Module, loss: Callable[[], torch.Tensor], device: str) -> Callable[[], None]:
    """With AdamW and clipping, as Lehr's presets have."""
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), fused=True)

    def step() -> None:
        loss().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step
