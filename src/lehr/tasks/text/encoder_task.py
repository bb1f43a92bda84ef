"""What the tasks on an encoder share: settling its sizes, and taking its weights from a published model."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import torch
from tokenizers import Tokenizer

from lehr.core import Task
from lehr.errors import InputError, advice
from lehr.memory import HeapLimit
from lehr.tasks.text import hub, interchange
from lehr.tasks.text.architectures import ARCHITECTURES, BERT, SIZES
from lehr.tasks.text.encoder import Body, sinusoids
from lehr.tasks.text.vocabulary import SpecialIds

_PUBLISHED = (*SIZES, "architecture", "transformers_config")


class Tokenised(Protocol):
    @property
    def tokenizer(self) -> str: ...

    @property
    def seq_len(self) -> int: ...


class EncoderTask(Task):
    """A subclass sets `encoder`: Lehr's, made from `body`, or with a `transformers_config` one of transformers'."""

    encoder: Any
    heap_slack = 0.04

    def __init__(self, data: Tokenised, pretrained: str | None, revision: str | None, **shape: Any) -> None:
        """`shape` has the keys that a published model decides."""
        super().__init__()
        self.tokenizer, self._heap = Tokenizer.from_str(data.tokenizer), HeapLimit(self.heap_slack)
        self.special, tokens = SpecialIds.of(self.tokenizer), max(self.tokenizer.get_vocab().values()) + 1
        settled = self.settle(shape | {"pretrained": pretrained, "revision": revision})
        self.shape = {key: value or settled.get(key) for key, value in shape.items()}
        self.pretrained, self.revision = pretrained, settled.get("revision", revision)
        self.transformers_config: str | None = self.shape["transformers_config"]
        if not self.transformers_config:
            self.shape["vocab_size"] = self.shape["vocab_size"] or tokens
        self.sizes: dict[str, Any] = {key: self.shape[key] for key in SIZES}
        self.constructor_arguments |= self.shape | {"revision": self.revision}  # so that a checkpoint needs no hub

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        name, revision = arguments["pretrained"], arguments.get("revision")
        given = {key: arguments[key] for key in _PUBLISHED if arguments.get(key)}
        if revision and (name is None or hub.is_local(name)):
            raise InputError(f"model.revision={revision} needs a model.pretrained that is a name on the hub.")
        if name is None:
            return {} if "transformers_config" in given else _usual_sizes(given) | given
        is_whole = given.keys() >= SIZES.keys() or "transformers_config" in given
        if is_whole and not revision:  # a stored run's, which must need no network
            return {}
        source = hub.Source(hub.absolute(name), revision).pinned("config.json")
        shape = given if is_whole else interchange.published_settings(source) | given
        return shape | {"pretrained": source.name, "revision": source.revision}

    @classmethod
    def settle_as(cls, arguments: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """Keep a stored run's commit and sizes, wherever the hub's branch is by now."""
        name, revision = arguments["pretrained"], stored.get("revision")
        if name and name == stored.get("pretrained") and hub.asks_for(arguments.get("revision"), revision):
            return {key: arguments.get(key) or stored.get(key) for key in _PUBLISHED} | {"revision": revision}
        return cls.settle(arguments)

    def body(self, dropout: float) -> dict[str, Any]:
        """Give the arguments of Lehr's own encoder, for this architecture and these sizes."""
        name, sizes = self.shape["architecture"] or BERT.name, self.sizes
        if name not in ARCHITECTURES:
            raise InputError(
                f"model.architecture={name}: without model.pretrained it must be one of {', '.join(ARCHITECTURES)}."
                f"{advice(name, ARCHITECTURES)}"
            )
        multiple = sizes["heads"] * (1 + ARCHITECTURES[name].is_modern)  # rotary positions turn pairs of coordinates
        if sizes["width"] % multiple:
            twice = "twice " * (multiple > sizes["heads"])
            raise InputError(f"model.width={sizes['width']} must be a multiple of {twice}model.heads={sizes['heads']}.")
        return sizes | {"dropout": dropout, "architecture": ARCHITECTURES[name]}

    def require_room(self, data: Tokenised) -> None:
        """Raise `InputError` unless the encoder has the positions and the vocabulary that the data needs."""
        tokens, rows = max(self.tokenizer.get_vocab().values()) + 1, self.encoder.words.num_embeddings
        if data.seq_len > (positions := self.encoder.most_tokens):
            raise InputError(f"data.seq_len={data.seq_len} is longer than the model's {positions} positions.")
        if tokens > rows:
            raise InputError(f"the tokenizer does not fit: it has {tokens:,} tokens, and the model {rows:,}.")
        if self.transformers_config and (given := [key for key, size in self.sizes.items() if size]):
            raise InputError(f"model.{given[0]} cannot be set, since transformers makes this model. Leave it out.")

    @property
    def has_segments(self) -> bool:
        return self.encoder.architecture.segments > 1 if isinstance(self.encoder, Body) else self.encoder.has_segments

    @torch.no_grad()
    def initialise(self) -> None:
        if not self.pretrained:
            return
        source = hub.Source(self.pretrained, self.revision).pinned("config.json")
        published = {"architecture": BERT.name} | interchange.published_settings(source)
        own = self.shape | {"architecture": self.shape["architecture"] or BERT.name}
        for key, value in published.items():
            if key != "transformers_config" and own[key] != value:
                raise InputError(f"model.{key}={own[key]}, but {self.pretrained} has {value}. Leave it out.")
        interchange.require_its_tokenizer(source, self.tokenizer)
        if self.transformers_config:
            self.encoder.load_published(source)
        else:
            interchange.load_published(self.encoder, source)

    @torch.no_grad()
    def start_positions_as_sinusoids(self) -> None:
        if hasattr(self.encoder, "positions"):
            self.encoder.positions.weight.copy_(0.03 * sinusoids(self.sizes["positions"], self.sizes["width"]))

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Lightning would keep the last step's gradients through the forward pass, where memory peaks.
        if batch_idx % self.trainer.accumulate_grad_batches == 0:
            self.trainer.optimizers[0].zero_grad()
        self._heap.before_step()

    def on_validation_start(self) -> None:
        self._heap.hand_back()  # its batches have other sizes

    on_test_start = on_validation_start

    def vocabulary(self) -> object:
        return self.tokenizer.get_vocab()

    def row_names(self, data: Any) -> dict[str, Sequence[Hashable]]:
        tokenizer = Tokenizer.from_str(data.tokenizer)
        tokens = [tokenizer.id_to_token(each) or each for each in range(tokenizer.get_vocab_size())]
        return {"encoder.words.weight": tokens, "encoder.output_bias": tokens, "encoder.positions.weight": range(2**31)}


def _usual_sizes(given: dict[str, Any]) -> dict[str, Any]:
    width, architecture = given.get("width", 128), ARCHITECTURES.get(given.get("architecture", ""), BERT)
    heads = next(count for count in range(max(1, width // 64), 0, -1) if width % count == 0)
    inner_width = -(-width // 3) * 8 if architecture.is_modern else 4 * width  # which gives the same count of weights
    return {
        "layers": 2,
        "width": width,
        "heads": heads,
        "inner_width": inner_width,
        "positions": 512,
        "norm_eps": 1e-12,
    }
