"""Reading and writing BERT checkpoints in the form that Hugging Face's transformers uses."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor

from lehr.errors import InputError
from lehr.tasks.text import hub
from lehr.tasks.text.encoder import Encoder
from lehr.tasks.text.vocabulary import TOKENIZER_FILES, SpecialIds, load_tokenizer

SIZES = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "inner_width": "intermediate_size",
    "positions": "max_position_embeddings",
    "vocab_size": "vocab_size",
    "norm_eps": "layer_norm_eps",
}
_FIXED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
_MODULES = {
    "words": ["bert.embeddings.word_embeddings"],
    "positions": ["bert.embeddings.position_embeddings"],
    "segments": ["bert.embeddings.token_type_embeddings"],
    "input_norm": ["bert.embeddings.LayerNorm"],
    "head": ["cls.predictions.transform.dense"],
    "head_norm": ["cls.predictions.transform.LayerNorm"],
    "query_key_value": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "expand": ["intermediate.dense"],
    "contract": ["output.dense"],
    "feed_forward_norm": ["output.LayerNorm"],
}
_TIED = {
    "cls.predictions.decoder.weight": "bert.embeddings.word_embeddings.weight",
    "cls.predictions.decoder.bias": "cls.predictions.bias",
}
_WEIGHT_FILES = [
    f"{file}{index}" for file in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")
]
_NOT_NEEDED = ("bert.pooler.", "cls.seq_relationship.", "bert.embeddings.position_ids")


def their_names(ours: str) -> list[str]:
    """The tensors that, one after another, make up one of the encoder's."""
    if ours == "output_bias":
        return ["cls.predictions.bias"]
    *block, module, kind = ours.split(".")
    return [f"{f'bert.encoder.layer.{block[1]}.' if block else ''}{name}.{kind}" for name in _MODULES[module]]


def published_sizes(source: hub.Source) -> dict[str, Any]:
    settings = {"layer_norm_eps": 1e-12} | hub.read_settings(source.require("config.json"))
    for key, wanted in _FIXED.items():
        if settings.get(key, wanted) != wanted:
            raise InputError(
                f"model.pretrained={source} is not a plain BERT: its {key} is {settings[key]}, not {wanted}."
            )
    if missing := [key for key in SIZES.values() if key not in settings]:
        raise InputError(f"model.pretrained={source}: its config.json has no {missing[0]}.")
    return {ours: settings[theirs] for ours, theirs in SIZES.items()}


def require_its_tokenizer(source: hub.Source, tokenizer: Tokenizer) -> None:
    if source.find(*TOKENIZER_FILES) and load_tokenizer(source).get_vocab() != tokenizer.get_vocab():
        raise InputError(f"data.tokenizer does not fit {source}: its vocabulary is another. Leave data.tokenizer out.")


def _read_weights(source: hub.Source) -> dict[str, Tensor]:
    """From one file, or from the shards that an index names."""
    paths = [first := source.require(*_WEIGHT_FILES)]
    if first.suffix == ".json":
        shards = hub.read_settings(first).get("weight_map")
        if not isinstance(shards, dict) or any(Path(str(shard)).name != shard for shard in shards.values()):
            raise InputError(f"{first} is damaged: its weight_map must name a file beside it for each weight.")
        paths = [source.require(shard) for shard in dict.fromkeys(shards.values())]
    weights: dict[str, Tensor] = {}
    for path in paths:
        try:
            read = load_file(path) if path.suffix != ".bin" else torch.load(path, "cpu", weights_only=True)
            for key, weight in read.items():
                weights[key.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")] = weight
        except Exception as error:  # each format has errors of its own
            raise InputError(f"{path} is damaged, or holds more than tensors.") from error
    return weights


def load_published(encoder: Encoder, source: hub.Source) -> None:
    """Strictly: every weight must be there, and none may be left over."""
    theirs = _read_weights(source)
    for copy, original in _TIED.items():
        if copy in theirs and not theirs.setdefault(original, theirs[copy]).equal(theirs.pop(copy)):
            raise InputError(f"{source} is not a plain BERT: {copy} is not tied to {original}.")
    needed = {ours: their_names(ours) for ours in encoder.state_dict()}
    names = [name for group in needed.values() for name in group]
    unused = [key for key in theirs if key not in names and not key.startswith(_NOT_NEEDED)]
    for problem, keys in (("lacks", [key for key in names if key not in theirs]), ("has unused", unused)):
        if keys:
            raise InputError(f"{source} {problem} weights: {', '.join(keys[:3])}{', …' * (len(keys) > 3)}")
    for ours, weight in encoder.state_dict().items():
        parts = weight.chunk(len(needed[ours]))
        for key, part in zip(needed[ours], parts, strict=True):
            if theirs[key].shape != part.shape:
                raise InputError(
                    f"{source}: {key} is {list(theirs[key].shape)}, but the model needs {list(part.shape)}."
                )
            part.copy_(theirs[key])


def export(encoder: Encoder, sizes: dict[str, Any], tokenizer: Tokenizer, folder: Path) -> None:
    weights: dict[str, Tensor] = {}
    for ours, weight in encoder.state_dict().items():
        names = their_names(ours)
        weights |= {name: part.clone() for name, part in zip(names, weight.chunk(len(names)), strict=True)}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    special, normaliser = SpecialIds.of(tokenizer), json.loads(tokenizer.to_str())["normalizer"] or {}
    settings = _FIXED | {theirs: sizes[ours] for ours, theirs in SIZES.items()}
    settings |= dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), encoder.dropout.p)
    settings |= {"architectures": ["BertForMaskedLM"], "pad_token_id": special.pad, "tie_word_embeddings": True}
    tokenizer_settings = {f"{role}_token": tokenizer.id_to_token(id_) for role, id_ in special._asdict().items()} | {
        "tokenizer_class": "BertTokenizer" if normaliser.get("type") == "BertNormalizer" else "PreTrainedTokenizerFast",
        "do_lower_case": normaliser.get("lowercase", False),
        "strip_accents": normaliser.get("strip_accents"),
        "model_max_length": sizes["positions"],
    }
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in (("config.json", settings), ("tokenizer_config.json", tokenizer_settings)):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")
