"""BERT's masked language modelling (Devlin et al. 2019)."""

from collections.abc import Hashable, Sequence
from dataclasses import make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from pytorch_lightning.utilities import move_data_to_device
from tokenizers import Tokenizer
from torch import Tensor

from lehr.core import Media, Prediction, Probability, Splits, Table, Task, Totals
from lehr.errors import InputError
from lehr.tasks.text import hub, interchange
from lehr.tasks.text.blocks import Batch, Corpus
from lehr.tasks.text.encoder import Encoder, sinusoids, visibility
from lehr.tasks.text.masking import DRAWS, Masking, fixed_draws
from lehr.tasks.text.vocabulary import SpecialIds, ordinary_tokens
from lehr.tasks.text.vocabulary_loss import rows_at_once, summed_loss

_HostBatch = make_dataclass("_HostBatch", Batch._fields, namespace={"__module__": __name__})
"""DDP would move a tuple's tensors to the GPU."""


class MaskedLanguageModel(Task):
    """conf/model/bert.yaml explains the arguments. Sizes left as None get those that `settle` gives."""

    info_type = Corpus
    schedulable = ("mask_rate", "word_dropout")
    metric_names = ("loss", "accuracy", "baseline_loss", "baseline_accuracy")

    def __init__(
        self,
        data: Corpus,
        pretrained: str | None = None,
        layers: PositiveInt | None = None,
        width: PositiveInt | None = None,
        heads: PositiveInt | None = None,
        inner_width: PositiveInt | None = None,
        positions: PositiveInt | None = None,
        vocab_size: PositiveInt | None = None,
        norm_eps: PositiveFloat | None = None,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        head_start: bool = True,
        attend_across_documents: bool = True,
        mask_rate: Probability = 0.15,
        mask_share: Probability = 0.8,
        random_share: Probability = 0.1,
        selection: Literal["token", "word", "span"] = "token",
        mean_span: Annotated[float, Field(ge=1)] = 3.0,
        second_segment_only: bool = False,
        word_dropout: Probability = 0.0,
        drop_to: Literal["unknown", "random"] = "unknown",
        evaluate_as_trained: bool = False,
        revision: str | None = None,
    ) -> None:
        super().__init__()
        self.tokenizer = Tokenizer.from_str(data.tokenizer)
        self.special, ordinary = SpecialIds.of(self.tokenizer), ordinary_tokens(self.tokenizer)
        self.sizes: dict[str, Any] = {"layers": layers, "width": width, "heads": heads, "inner_width": inner_width}
        self.sizes |= {"positions": positions, "vocab_size": vocab_size, "norm_eps": norm_eps}
        settled = self.settle(self.sizes | {"pretrained": pretrained, "revision": revision})
        self.sizes = {key: size or settled.get(key) or len(ordinary) for key, size in self.sizes.items()}
        self.revision = settled.get("revision", revision)
        self.constructor_arguments |= self.sizes | {"revision": self.revision}  # so that a checkpoint needs no hub
        self.pretrained, self.head_start, self.attend_across_documents = pretrained, head_start, attend_across_documents
        self.mask_rate, self.word_dropout, self.evaluate_as_trained = mask_rate, word_dropout, evaluate_as_trained
        self.masking = Masking(
            mask_rate, mask_share, random_share, selection, mean_span, second_segment_only, 0, drop_to
        )
        self._refuse_misfits(data, len(ordinary))
        self.encoder = Encoder(**self.sizes, dropout=dropout)
        padding = (0, self.sizes["vocab_size"] - len(ordinary))
        counts = torch.nn.functional.pad(data.token_counts * ordinary, padding) + 1  # add-one smoothing
        # Not buffers: they stay on the CPU.
        self.ordinary, self.log_frequencies = ordinary, (counts / counts.sum()).log()

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        name, given = arguments["pretrained"], {key: arguments[key] for key in interchange.SIZES if arguments[key]}
        revision = arguments.get("revision")
        if revision and (name is None or hub.is_local(name)):
            raise InputError(f"model.revision={revision} needs a model.pretrained that is a name on the hub.")
        if name is None:
            width = given.get("width", 128)
            heads = next(count for count in range(max(1, width // 64), 0, -1) if width % count == 0)
            usual = {"layers": 2, "width": width, "heads": heads, "inner_width": 4 * width, "positions": 512}
            return usual | {"norm_eps": 1e-12} | given
        if len(given) == len(interchange.SIZES) and not revision:  # a stored run's, which must need no network
            return {}
        source = hub.Source(hub.absolute(name), revision).pinned("config.json")
        sizes = given if len(given) == len(interchange.SIZES) else interchange.published_sizes(source) | given
        return sizes | {"pretrained": source.name, "revision": source.revision}

    @classmethod
    def settle_as(cls, arguments: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """A run keeps the commit that it began with, wherever the hub's branch is by now."""
        name, revision = arguments["pretrained"], stored.get("revision")
        if name and name == stored.get("pretrained") and hub.asks_for(arguments.get("revision"), revision):
            return {key: arguments[key] or stored.get(key) for key in interchange.SIZES} | {"revision": revision}
        return cls.settle(arguments)

    @torch.no_grad()
    def initialise(self) -> None:
        if self.pretrained:
            source = hub.Source(self.pretrained, self.revision).pinned("config.json")
            for key, size in interchange.published_sizes(source).items():
                if self.sizes[key] != size:
                    raise InputError(f"model.{key}={self.sizes[key]}, but {self.pretrained} has {size}. Leave it out.")
            interchange.require_its_tokenizer(source, self.tokenizer)
            interchange.load_published(self.encoder, source)
        elif self.head_start:
            self.encoder.positions.weight.copy_(0.03 * sinusoids(self.sizes["positions"], self.sizes["width"]))
            self.encoder.output_bias.copy_(self.log_frequencies)

    def forward(self, ids: Tensor, segments: Tensor | None = None, attention_mask: Tensor | None = None) -> Tensor:
        """(batch, length, vocabulary) logits for (batch, length) ids. Where `attention_mask` is 0 is padding."""
        visible = None if attention_mask is None else attention_mask[:, None, None].bool()
        segments = torch.zeros_like(ids) if segments is None else segments
        features = self.encoder(ids, segments, visible, torch.ones_like(ids, dtype=torch.bool))
        return self.encoder.logits(features).unflatten(0, ids.shape)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Masks are drawn on the CPU, so that the host need not wait to learn how many tokens they select."""
        return _HostBatch(*batch) if isinstance(batch, Batch) and device.type != "cpu" else batch

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features, targets, _ = self._encode(batch, self._masking_now(), torch.rand(DRAWS, *batch.ids.shape))
        targets = move_data_to_device(targets, self.device)
        total = summed_loss(features, self.encoder.words.weight, self.encoder.output_bias, targets)
        self.batch_weight = len(targets)
        return {"loss": total / max(1, len(targets))}

    def tally(self, batch: Batch) -> Totals:
        features, targets, (seen, selected) = self._encode_for_evaluation(batch)
        baseline_loss, baseline_guess = self._evaluation_masking().without_context(
            seen[selected], targets, self.log_frequencies, self.ordinary, self.special
        )
        loss, right = torch.zeros(2, device=self.device)
        size = rows_at_once(len(targets), self.sizes["vocab_size"])
        for rows, wanted in zip(
            features.split(size), move_data_to_device(targets, self.device).split(size), strict=True
        ):
            logits = self.encoder.logits(rows).float()
            right = right + (logits.max(1).indices == wanted).sum()
            loss = loss - torch.log_softmax(logits, 1, out=logits).gather(1, wanted[:, None]).sum()
        return {
            "loss": loss,
            "accuracy": right,
            "baseline_loss": baseline_loss.sum(),
            "baseline_accuracy": (baseline_guess == targets).sum(),
            "count": torch.tensor(len(targets)),
        }

    def metrics(self, totals: Totals) -> dict[str, float]:
        if totals["count"] == 0:
            raise InputError("the held-out text has no token that the vocabulary knows, so nothing can be measured.")
        return super().metrics(totals)

    def media(self, totals: Totals, data: Splits) -> Media:
        batch = data.test[torch.arange(min(8, len(data.test)))]
        features, _, (seen, selected) = self._encode_for_evaluation(batch)
        filled = seen.masked_scatter(selected, self.encoder.logits(features).argmax(1))
        texts = [
            [
                self.tokenizer.decode(ids[row][is_real].tolist(), skip_special_tokens=False)
                for ids in (seen, filled, batch.ids)
            ]
            for row, is_real in enumerate(batch.documents > 0)
        ]
        return {"examples": Table(("masked", "filled", "original"), texts)}

    def predict(self, text: str, second: str | None = None, k: PositiveInt = 5) -> Prediction:
        """The k likeliest tokens for each [MASK] in the text, or in the pair of it and `second`."""
        mask = str(self.tokenizer.id_to_token(self.special.mask))
        encoding = self.tokenizer.encode(text.replace("[MASK]", mask), second and second.replace("[MASK]", mask))
        ids = torch.tensor([encoding.ids])
        if self.special.mask not in encoding.ids:
            raise InputError("the text has no [MASK] to fill in. Try \"text='Paris is the [MASK] of France.'\"")
        if ids.shape[1] > self.sizes["positions"]:
            raise InputError(
                f"the text has {ids.shape[1]} tokens, but the model has {self.sizes['positions']} positions."
            )
        features = self.encoder(ids, torch.tensor([encoding.type_ids]), None, ids == self.special.mask)
        chances = self.encoder.logits(features).softmax(1)[:, : len(self.ordinary)].cpu()
        best = chances.where(self.ordinary, -1).topk(min(k, int(self.ordinary.sum())))
        rows = [
            (self.tokenizer.id_to_token(id_), score, place)
            for place, (found, scores) in enumerate(zip(best.indices.tolist(), best.values.tolist(), strict=True))
            for id_, score in zip(found, scores, strict=True)
        ]
        return Prediction(" ".join(filter(None, (text, second))), Table(("label", "score", "mask"), rows))

    def prediction_example(self) -> list[str]:
        return ["text=This is one [MASK] the most common cases."]

    def export(self, folder: Path) -> None:
        interchange.export(self.encoder, self.sizes, self.tokenizer, folder)

    def vocabulary(self) -> object:
        return self.tokenizer.get_vocab()

    def row_names(self, data: Corpus) -> dict[str, Sequence[Hashable]]:
        tokenizer = Tokenizer.from_str(data.tokenizer)
        tokens = [tokenizer.id_to_token(each) or each for each in range(tokenizer.get_vocab_size())]
        return {"encoder.words.weight": tokens, "encoder.output_bias": tokens, "encoder.positions.weight": range(2**31)}

    def _masking_now(self) -> Masking:
        return replace(self.masking, rate=self.mask_rate, word_dropout=self.word_dropout)

    def _evaluation_masking(self) -> Masking:
        return replace(self._masking_now(), word_dropout=0) if self.evaluate_as_trained else Masking()

    def _encode_for_evaluation(self, batch: Batch) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        return self._encode(batch, self._evaluation_masking(), fixed_draws(batch.numbers, batch.ids.shape[1]))

    def _encode(self, batch: Batch, masking: Masking, draws: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        """The features and true ids at the selected positions, and what `Masking.apply` gave."""
        seen, selected = masking.apply(batch, self.ordinary, self.special, draws)
        visible = visibility(batch.documents, self.attend_across_documents, self.device)
        features = self.encoder(seen, batch.segments, visible, selected)
        return features, batch.ids[selected], (seen, selected)

    def _refuse_misfits(self, data: Corpus, tokens: int) -> None:
        sizes, masking = self.sizes, self.masking
        if data.seq_len > sizes["positions"]:
            raise InputError(f"data.seq_len={data.seq_len} is longer than the model's {sizes['positions']} positions.")
        if tokens > sizes["vocab_size"]:
            raise InputError(
                f"the tokenizer does not fit: it has {tokens:,} tokens, and the model {sizes['vocab_size']:,}."
            )
        if sizes["width"] % sizes["heads"]:
            raise InputError(f"model.width={sizes['width']} must be a multiple of model.heads={sizes['heads']}.")
        if masking.mask_share + masking.random_share > 1 + 1e-9:
            raise InputError("model.mask_share and model.random_share add up to more than 1.")
        if masking.second_segment_only and not data.has_pairs:
            raise InputError("model.second_segment_only needs pairs of texts: set data.field and data.second_field.")
