"""The architectures that Lehr's encoder computes, and what transformers calls their settings and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

SIZES = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "inner_width": "intermediate_size",
    "positions": "max_position_embeddings",
    "vocab_size": "vocab_size",
    "norm_eps": "layer_norm_eps",
}
ROTARY_BASE = 10_000.0


@dataclass(frozen=True)
class Architecture:
    """`name` is the `model_type` in config.json, and `class_name` is how transformers' classes begin.

    Attributes:
        base: how the names begin of the weights below the heads. A model without a head is saved without it.
        layer: what follows that in a block's weights, before the block's number.
        modules: for each of Lehr's modules, those that make it up one after another. "." stands for `base`.
        sizes: the key in config.json of each of `SIZES`.
        fixed: settings that must have these values, or the model is another one.
        defaults: what transformers takes for settings that a config.json leaves out, where that matters.
        dropouts: the settings that `model.dropout` is exported as.
        segments: how many segment embeddings it has.
        skips_padding: whether its positions are counted from after the padding token's id.
        is_modern: whether it has rotary positions, pre-normalisation and a gated feed-forward layer.
        activation: that of its classifier's hidden layer.
    """

    name: str
    class_name: str
    base: str
    layer: str
    modules: Mapping[str, str]
    fixed: Mapping[str, Any]
    dropouts: tuple[str, ...]
    sizes: Mapping[str, str] = field(default_factory=SIZES.copy)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    segments: int = 0
    skips_padding: bool = False
    is_modern: bool = False
    activation: Literal["tanh", "relu", "gelu"] = "tanh"

    def names_of(self, ours: str) -> list[str]:
        """The published tensors that, one after another, make up one of Lehr's."""
        if ours in self.modules:
            return [self.modules[ours]]
        *block, module, kind = ours.split(".")
        start = f".{self.layer}.{block[1]}." if block else ""
        names = (f"{start}{name}.{kind}" for name in self.modules[module].split())
        return [self.base * name.startswith(".") + name for name in names]

    def describes(self, settings: Mapping[str, Any]) -> bool:
        return all({**self.defaults, **settings}.get(key, value) == value for key, value in self.fixed.items())


_BERT_BODY = {
    "words": ".embeddings.word_embeddings",
    "positions": ".embeddings.position_embeddings",
    "segments": ".embeddings.token_type_embeddings",
    "input_norm": ".embeddings.LayerNorm",
    "query_key_value": "attention.self.query attention.self.key attention.self.value",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
    "pooler": ".pooler.dense",
}
BERT = Architecture(
    "bert",
    "Bert",
    "bert",
    "encoder.layer",
    _BERT_BODY
    | {
        "head": "cls.predictions.transform.dense",
        "head_norm": "cls.predictions.transform.LayerNorm",
        "output_bias": "cls.predictions.bias",
        "decoder": "cls.predictions.decoder",
        "hidden": ".pooler.dense",
        "output": "classifier",
    },
    {"hidden_act": "gelu", "position_embedding_type": "absolute", "tie_word_embeddings": True, "type_vocab_size": 2},
    ("hidden_dropout_prob", "attention_probs_dropout_prob"),
    defaults={"layer_norm_eps": 1e-12},
    segments=2,
)
_ROBERTA = replace(
    BERT,
    name="roberta",
    class_name="Roberta",
    base="roberta",
    modules=_BERT_BODY
    | {
        "head": "lm_head.dense",
        "head_norm": "lm_head.layer_norm",
        "output_bias": "lm_head.bias",
        "decoder": "lm_head.decoder",
        "hidden": "classifier.dense",
        "output": "classifier.out_proj",
    },
    fixed={key: value for key, value in BERT.fixed.items() if key != "type_vocab_size"},
    defaults={"layer_norm_eps": 1e-12, "pad_token_id": 1},
    segments=1,
    skips_padding=True,
)
_DISTILBERT = Architecture(
    "distilbert",
    "DistilBert",
    "distilbert",
    "transformer.layer",
    {key: _BERT_BODY[key] for key in ("words", "positions", "input_norm")}
    | {
        "query_key_value": "attention.q_lin attention.k_lin attention.v_lin",
        "attention_out": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "expand": "ffn.lin1",
        "contract": "ffn.lin2",
        "feed_forward_norm": "output_layer_norm",
        "head": "vocab_transform",
        "head_norm": "vocab_layer_norm",
        "output_bias": "vocab_projector.bias",
        "decoder": "vocab_projector",
        "hidden": "pre_classifier",
        "output": "classifier",
    },
    {"activation": "gelu", "tie_word_embeddings": True, "layer_norm_eps": 1e-12},
    ("dropout", "attention_dropout", "seq_classif_dropout"),
    SIZES | {"layers": "n_layers", "width": "dim", "heads": "n_heads", "inner_width": "hidden_dim"},
    defaults={"layer_norm_eps": 1e-12},
    activation="relu",
)
_BIASES = ("norm_bias", "attention_bias", "mlp_bias", "classifier_bias", "decoder_bias")
_MODERNBERT = Architecture(
    "modernbert",
    "ModernBert",
    "model",
    "layers",
    {
        "words": ".embeddings.tok_embeddings",
        "input_norm": ".embeddings.norm",
        "query_key_value": "attn.Wqkv",
        "attention_out": "attn.Wo",
        "attention_norm": "attn_norm",
        "expand": "mlp.Wi",
        "contract": "mlp.Wo",
        "feed_forward_norm": "mlp_norm",
        "final_norm": ".final_norm",
        "head": "head.dense",
        "head_norm": "head.norm",
        "output_bias": "decoder.bias",
        "decoder": "decoder",
        "hidden": "head.dense",
        "hidden_norm": "head.norm",
        "output": "classifier",
    },
    dict.fromkeys((*_BIASES, "tie_word_embeddings"), True)
    | {"hidden_activation": "gelu", "classifier_activation": "gelu"}
    | {"global_attn_every_n_layers": 1, "global_rope_theta": ROTARY_BASE},
    ("embedding_dropout", "attention_dropout", "mlp_dropout", "classifier_dropout"),
    SIZES | {"norm_eps": "norm_eps"},
    defaults=dict.fromkeys(_BIASES, False) | {"global_attn_every_n_layers": 3, "global_rope_theta": 160_000.0},
    is_modern=True,
    activation="gelu",
)
"""Only with biases and without local attention, as Lehr exports it. The published ones run through transformers."""

ARCHITECTURES = {
    each.name: each
    for each in (
        BERT,
        _ROBERTA,
        replace(_ROBERTA, name="xlm-roberta", class_name="XLMRoberta"),
        _DISTILBERT,
        _MODERNBERT,
    )
}
