"""Writing a model and its tokenizer as a folder that Hugging Face's transformers loads."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor

from lehr.errors import InputError
from lehr.tasks.text.encoder import MEAN_WEIGHT, ClassifyingEncoder, Encoder
from lehr.tasks.text.vocabulary import SpecialIds


def export_encoder(
    encoder: Encoder | ClassifyingEncoder, sizes: dict[str, Any], special: SpecialIds, folder: Path, **more: Any
) -> None:
    """Write model.safetensors and config.json, with `more` as further settings."""
    architecture, ours, sizes = encoder.architecture, dict(encoder.state_dict()), dict(sizes)
    if "pooler.weight" in ours and not ours["pooler.weight"].any():
        del ours["pooler.weight"], ours["pooler.bias"]
    if architecture.skips_padding:
        ours["positions.weight"] = torch.nn.functional.pad(ours["positions.weight"], (0, 0, special.pad + 1, 0))
        sizes["positions"] += special.pad + 1
    if is_classifier := isinstance(encoder, ClassifyingEncoder):
        if architecture.is_modern:
            more["classifier_pooling"] = "mean" if encoder.pooling == "mean" else "cls"
        elif encoder.pooling == "mean":
            ours |= {f"blocks.{sizes['layers']}.{name}": weight for name, weight in _averaging_block(encoder).items()}
            sizes["layers"] += 1
    weights: dict[str, Tensor] = {}
    for key, weight in ours.items():
        names = architecture.names_of(key)
        weights |= {name: part.clone() for name, part in zip(names, weight.chunk(len(names)), strict=True)}
    settings = {"model_type": architecture.name, **{architecture.sizes[key]: size for key, size in sizes.items()}}
    if sizes["norm_eps"] != architecture.fixed.get("layer_norm_eps", sizes["norm_eps"]):
        raise InputError(f"model.norm_eps={sizes['norm_eps']} cannot be exported: {architecture.name} has only 1e-12.")
    settings |= dict(architecture.fixed) | dict.fromkeys(architecture.dropouts, encoder.dropout.p)
    head = "SequenceClassification" if is_classifier else "MaskedLM"
    settings |= {"architectures": [f"{architecture.class_name}For{head}"], "pad_token_id": special.pad}
    if architecture.segments:
        settings["type_vocab_size"] = architecture.segments
    if architecture.skips_padding or architecture.is_modern:
        settings |= dict.fromkeys(("bos_token_id", "cls_token_id"), special.cls)
        settings |= dict.fromkeys(("eos_token_id", "sep_token_id"), special.sep)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    _write(folder / "config.json", settings | more)


def export_tokenizer(tokenizer: Tokenizer, most_tokens: int, has_segments: bool, folder: Path, **more: Any) -> None:
    normaliser = json.loads(tokenizer.to_str())["normalizer"] or {}
    names = {f"{role}_token": tokenizer.id_to_token(id_) for role, id_ in SpecialIds.of(tokenizer)._asdict().items()}
    is_berts = normaliser.get("type") == "BertNormalizer" and tokenizer.pre_tokenizer.__class__.__name__ != "Sequence"
    settings = names | {
        "tokenizer_class": "BertTokenizer" if is_berts and names["cls_token"] == "[CLS]" else "PreTrainedTokenizerFast",
        "do_lower_case": normaliser.get("lowercase", False),
        "strip_accents": normaliser.get("strip_accents"),
        "model_max_length": most_tokens,
        "model_input_names": ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"],
    }
    tokenizer.save(str(folder / "tokenizer.json"))
    _write(folder / "tokenizer_config.json", settings | more)


def _averaging_block(encoder: ClassifyingEncoder) -> dict[str, Tensor]:
    """With no queries, attention is even. With no feed-forward layer, the block then gives what `MEAN_WEIGHT` says."""
    weights = {name: torch.zeros_like(weight) for name, weight in encoder.blocks[0].state_dict().items()}
    identity = torch.eye(encoder.words.embedding_dim)
    weights["query_key_value.weight"][-len(identity) :] = identity
    weights["attention_out.weight"] = MEAN_WEIGHT * identity
    weights["attention_norm.weight"] += 1
    weights["feed_forward_norm.weight"] += (1 + encoder.input_norm.eps) ** 0.5  # which undoes the second norm
    return weights


def _write(path: Path, settings: dict[str, Any]) -> None:
    path.write_text(json.dumps(settings, indent=2) + "\n")
