"""Reading checkpoints in the form that Hugging Face's transformers writes."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor

from lehr.errors import InputError
from lehr.tasks.text import hub
from lehr.tasks.text.architectures import ARCHITECTURES, BERT, Architecture
from lehr.tasks.text.encoder import Body, ClassifyingEncoder, Encoder
from lehr.tasks.text.vocabulary import TOKENIZER_FILES, load_tokenizer

log = logging.getLogger(__name__)

_WEIGHT_FILES = [
    f"{file}{index}" for file in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")
]
_WORD_HEAD = ("head.", "head_norm.", "output_bias")
_NOT_NEEDED = ("pooler.", "cls.seq_relationship.", "embeddings.position_ids", "embeddings.token_type_ids")


def published_settings(source: hub.Source) -> dict[str, Any]:
    """The model's keys for a published model: its sizes or, if Lehr's encoder cannot compute it, its whole config."""
    settings = hub.read_settings(source.require("config.json"))
    name = settings.get("model_type", BERT.name)
    if settings.get("is_decoder"):
        raise InputError(f"model.pretrained={source} is not a masked model: its is_decoder is True.")
    if not (architecture := ARCHITECTURES.get(name)) or not architecture.describes(settings):
        return {"architecture": name, "transformers_config": json.dumps({"model_type": name} | settings)}
    settings = {**architecture.defaults, **settings}
    if missing := [key for key in architecture.sizes.values() if key not in settings]:
        raise InputError(f"model.pretrained={source}: its config.json has no {missing[0]}.")
    sizes = {ours: settings[theirs] for ours, theirs in architecture.sizes.items()}
    sizes["positions"] -= _unused_positions(architecture, settings)
    return sizes if architecture is BERT else sizes | {"architecture": name}


def require_its_tokenizer(source: hub.Source, tokenizer: Tokenizer) -> None:
    if source.find(*TOKENIZER_FILES) and load_tokenizer(source).get_vocab() != tokenizer.get_vocab():
        raise InputError(f"data.tokenizer does not fit {source}: its vocabulary is another. Leave data.tokenizer out.")


def weight_files(source: hub.Source) -> list[Path]:
    """One file, or the shards that an index names."""
    if (first := source.require(*_WEIGHT_FILES)).suffix != ".json":
        return [first]
    shards = hub.read_settings(first).get("weight_map")
    if not isinstance(shards, dict) or any(Path(str(shard)).name != shard for shard in shards.values()):
        raise InputError(f"{first} is damaged: its weight_map must name a file beside it for each weight.")
    return [source.require(shard) for shard in dict.fromkeys(shards.values())]


def load_published(encoder: Encoder | ClassifyingEncoder, source: hub.Source) -> None:
    """Copy a published model's weights. Every weight of the body must be there, and none may be left over."""
    architecture, theirs = encoder.architecture, _read_weights(source, encoder.architecture)
    needed = {ours: architecture.names_of(ours) for ours in encoder.state_dict()}
    present = {ours for ours, names in needed.items() if names[0] in theirs}
    if isinstance(encoder, Encoder):
        _untie(theirs, architecture, source)
        has_head = any(architecture.names_of(ours)[0] in theirs for ours in needed if ours.startswith(_WORD_HEAD))
        left = (*(() if has_head else _WORD_HEAD), *(() if "pooler.weight" in present else ("pooler.",)))
        if not has_head:
            warn_of_new_head(source)
    else:
        theirs = {key: weight for key, weight in theirs.items() if key.startswith(f"{architecture.base}.")}
        takes_pooler = encoder.pooling == "first" and architecture is BERT and "hidden.weight" in present
        left = ("output.",) if takes_pooler else ("output.", "hidden")
    needed = {ours: names for ours, names in needed.items() if not ours.startswith(left)}
    names = [name for group in needed.values() for name in group]
    unused = (key for key in theirs if key not in names)
    refuse_weights(source, [key for key in names if key not in theirs], unused, architecture.base)
    _drop_unused_rows(theirs, encoder, source)
    for ours, weight in encoder.state_dict().items():
        for key, part in zip(needed[ours], weight.chunk(len(needed[ours])), strict=True) if ours in needed else ():
            if theirs[key].shape != part.shape:
                raise InputError(
                    f"{source}: {key} is {list(theirs[key].shape)}, but the model needs {list(part.shape)}."
                )
            part.copy_(theirs[key])


def refuse_weights(source: hub.Source, lacking: list[str], unused: Iterable[str], base: str) -> None:
    unused = [key for key in unused if not key.removeprefix(f"{base}.").startswith(_NOT_NEEDED)]
    for problem, keys in (("lacks", lacking), ("has unused", unused)):
        if keys:
            raise InputError(f"{source} {problem} weights: {', '.join(keys[:3])}{', …' * (len(keys) > 3)}")


def warn_of_new_head(source: hub.Source) -> None:
    log.warning("%s has no head that predicts words. It gets a new one, which fills no mask until trained.", source)


def _read_weights(source: hub.Source, architecture: Architecture) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for path in weight_files(source):
        try:
            read = load_file(path) if path.suffix != ".bin" else torch.load(path, "cpu", weights_only=True)
            for key, weight in read.items():
                weights[key.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")] = weight
        except Exception as error:  # each format has errors of its own
            raise InputError(f"{path} is damaged, or holds more than tensors.") from error
    is_bare = not any(key.startswith(f"{architecture.base}.") for key in weights)
    return {f"{architecture.base}.{key}": weight for key, weight in weights.items()} if is_bare else weights


def _untie(theirs: dict[str, Tensor], architecture: Architecture, source: hub.Source) -> None:
    """Drop the published copies of tied weights, which must equal their originals."""
    for ours, kind in (("words.weight", "weight"), ("output_bias", "bias")):
        (original,), (copy,) = architecture.names_of(ours), architecture.names_of(f"decoder.{kind}")
        if copy == original or copy not in theirs:
            continue
        weight = theirs.pop(copy)
        if not theirs.setdefault(original, weight).equal(weight):
            raise InputError(f"{source} is not a plain {architecture.name}: {copy} is not tied to {original}.")


def _drop_unused_rows(theirs: dict[str, Tensor], encoder: Body, source: hub.Source) -> None:
    """RoBERTa's first positions are never looked up, and its tokenizers know no second segment."""
    if (architecture := encoder.architecture).skips_padding:
        settings = {**architecture.defaults, **hub.read_settings(source.require("config.json"))}
        (positions,), (segments,) = architecture.names_of("positions.weight"), architecture.names_of("segments.weight")
        theirs[positions] = theirs[positions][_unused_positions(architecture, settings) :]
        theirs[segments] = theirs[segments][:1]


def _unused_positions(architecture: Architecture, settings: dict[str, Any]) -> int:
    return settings["pad_token_id"] + 1 if architecture.skips_padding else 0
