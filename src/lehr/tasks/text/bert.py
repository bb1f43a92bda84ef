"""BERT's masked language modelling (Devlin et al. 2019)."""

from dataclasses import make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from lehr.core import Media, Prediction, Probability, Splits, Table, Totals
from lehr.core.task import BelowOne
from lehr.errors import InputError
from lehr.files.rows import TableOptions
from lehr.tasks.text import answering, exporting
from lehr.tasks.text.blocks import Batch, Corpus
from lehr.tasks.text.encoder import Encoder, visibility
from lehr.tasks.text.encoder_task import EncoderTask
from lehr.tasks.text.masked_answers import Filling, Likelihood
from lehr.tasks.text.masking import DRAWS, Masking, fixed_draws
from lehr.tasks.text.through_transformers import MaskedModel
from lehr.tasks.text.vocabulary import ordinary_tokens
from lehr.tasks.text.vocabulary_loss import rows_at_once

_HostBatch = make_dataclass("_HostBatch", Batch._fields, namespace={"__module__": __name__})
"""A `Batch` that stays on the CPU. DDP would move a tuple's tensors to the GPU."""


class MaskedLanguageModel(EncoderTask):
    """BERT and its kin, trained to predict masked tokens (Devlin et al. 2019).

    It starts from scratch or from a published model, whose sizes it then takes.

    Args:
        data: what is known of the text, with its tokenizer.
        pretrained: a name on the Hugging Face hub, a folder, or a run of `MaskedLanguageModel`. It gives the weights
            and the sizes. With None, the model starts from scratch.
        layers: how many transformer blocks it has; from scratch, 2.
        width: the length of a token's state; from scratch, 128.
        heads: how many attention heads a block has; from scratch, one for each 64 of the width.
        inner_width: that of the feed-forward layer; from scratch, 4 × width, or 8/3 × width for "modernbert".
        positions: the most tokens that it takes; from scratch, 512.
        vocab_size: the rows of its word embeddings; from scratch, the tokenizer's.
        norm_eps: the epsilon of its layer normalisation; from scratch, 1e-12.
        dropout: the rate of dropout.
        head_start: from scratch, whether positions start as sinusoids, and the output bias as log word frequencies.
        attend_across_documents: whether a token sees the other documents in its packed block.
        mask_rate: the share of tokens to predict. It can follow a schedule.
        mask_share: of those, the share that become `[MASK]`.
        random_share: of those, the share that become a random token. The rest stay as they are.
        selection: what is chosen at a time: a "token", a whole "word", or a "span" of words (Joshi et al. 2020).
        mean_span: the mean number of words in a span.
        second_segment_only: for pairs, whether only tokens of the second text are predicted.
        word_dropout: the share of the other words that are replaced, and not predicted. It can follow a schedule.
        drop_to: what replaces them: the "unknown" token, or a "random" one.
        evaluate_as_trained: whether evaluation masks as training does. By default, every run is measured with the same
            masks, on 15% of the tokens.
        revision: a branch, tag or commit of `pretrained` on the hub; by default main.
        architecture: from scratch, "bert"; also "modernbert", "roberta", "xlm-roberta" and "distilbert".
        transformers_config: the text of config.json, for an architecture that runs through transformers. It is filled
            in from `pretrained`.
    """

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
        dropout: BelowOne = 0.0,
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
        architecture: str | None = None,
        transformers_config: str | None = None,
    ) -> None:
        shape: dict[str, Any] = {"layers": layers, "width": width, "heads": heads, "inner_width": inner_width}
        shape |= {"positions": positions, "vocab_size": vocab_size, "norm_eps": norm_eps, "architecture": architecture}
        super().__init__(data, pretrained, revision, **shape, transformers_config=transformers_config)
        self.corpus, self.head_start, self.attend_across_documents = data, head_start, attend_across_documents
        self.mask_rate, self.word_dropout, self.evaluate_as_trained = mask_rate, word_dropout, evaluate_as_trained
        self.masking = Masking(
            mask_rate, mask_share, random_share, selection, mean_span, second_segment_only, 0, drop_to
        )
        self._refuse_misfits(data)
        if self.transformers_config:
            self.encoder = MaskedModel(self.transformers_config, dropout)
        else:
            self.encoder = Encoder(**self.body(dropout), keeps_pooler=bool(pretrained))
        self.require_room(data)
        ordinary = ordinary_tokens(self.tokenizer)
        padding = (0, self.encoder.words.num_embeddings - len(ordinary))
        counts = torch.nn.functional.pad(data.token_counts * ordinary, padding) + 1  # add-one smoothing
        # Not buffers: they stay on the CPU.
        self.ordinary, self.log_frequencies = ordinary, (counts / counts.sum()).log()

    @torch.no_grad()
    def initialise(self) -> None:
        if not self.transformers_config and (self.pretrained or self.head_start):
            self.start_positions_as_sinusoids()
            self.encoder.output_bias.copy_(self.log_frequencies)
        super().initialise()

    def forward(self, ids: Tensor, segments: Tensor | None = None, attention_mask: Tensor | None = None) -> Tensor:
        """Give the (batch, length, vocabulary) logits of every position.

        Args:
            ids: (batch, length) token ids.
            segments: (batch, length), 1 in the second text of a pair; by default all 0.
            attention_mask: (batch, length), 0 for padding; by default there is none.
        """
        visible = None if attention_mask is None else attention_mask[:, None, None].bool()
        segments = torch.zeros_like(ids) if segments is None else segments
        features = self.encoder(ids, segments, visible, torch.ones_like(ids, dtype=torch.bool))
        return self.encoder.logits(features).unflatten(0, ids.shape)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        # Masks are drawn on the CPU, so that the host need not wait to learn how many tokens they select.
        return _HostBatch(*batch) if isinstance(batch, Batch) and device.type != "cpu" else batch

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features, targets, _ = self._encode(batch, self._masking_now(), torch.rand(DRAWS, *batch.ids.shape))
        targets = move_data_to_device(targets, self.device)
        total = self.encoder.summed_loss(features, targets)
        self.batch_weight = len(targets)
        return {"loss": total / max(1, len(targets))}

    def tally(self, batch: Batch) -> Totals:
        features, targets, (seen, selected) = self._encode_for_evaluation(batch)
        baseline_loss, baseline_guess = self._evaluation_masking().without_context(
            seen[selected], targets, self.log_frequencies, self.ordinary, self.special
        )
        loss, right = torch.zeros(2, device=self.device)
        size = rows_at_once(len(targets), len(self.log_frequencies))
        on_device = move_data_to_device(targets, self.device)
        for rows, wanted in zip(features.split(size), on_device.split(size), strict=True):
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

    def predict(
        self,
        text: str | None = None,
        second: str | None = None,
        k: PositiveInt | None = None,
        ask: Literal["fill", "likelihood", "embedding"] | None = None,
        input: Path | None = None,
        out: Path | None = None,
        field: int | str | None = None,
        second_field: int | str | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        quoting: bool | None = None,
    ) -> Prediction:
        """Fill each [MASK] in a text, or give the text's pseudo-log-likelihood or its embedding.

        Args:
            text: the text to answer for.
            second: the second text of a pair.
            k: how many tokens each mask gets; by default 5 for one text, and 1 for a file.
            ask: by default "fill", or "embedding" if `out` is an .npy file.
            input: a file with a text in each row, in the place of `text`. The keys after `out` go with it.
            out: a table to write the answers to, or an .npy file for embeddings.
            field: the text's column, by name or by position from 0; by default one with a usual name.
            second_field: the column of a pair's second text.
            delimiter: what parts a table's cells; by default worked out.
            header: whether the first row holds names; by default worked out.
            encoding: such as cp1251; by default worked out.
            quoting: whether quotes enclose cells; by default wherever the format says so.
        """
        asked = answering.asked(ask, "fill", out, k)
        question: answering.Question
        if asked == "embedding":  # positions that it never trained on mean nothing
            question = answering.Embedding(self, self.encoder.most_tokens if self.pretrained else self.corpus.seq_len)
        else:
            question = Filling(self, k or (1 if input else 5), bool(input)) if asked == "fill" else Likelihood(self)
        columns = answering.text_columns(field, second_field)
        options = TableOptions(delimiter, header, None, encoding, quoting)
        return answering.answer(question, text, second, input, out, columns, options)

    def prediction_example(self) -> list[str]:
        return ["text=This is one [MASK] the most common cases."]

    def export(self, folder: Path) -> None:
        """Write the model and its tokenizer as a folder that Hugging Face's transformers loads."""
        if self.transformers_config:
            self.encoder.export(folder)
        else:
            exporting.export_encoder(self.encoder, self.sizes, self.special, folder)
        exporting.export_tokenizer(self.tokenizer, self.encoder.most_tokens, self.has_segments, folder)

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

    def _refuse_misfits(self, data: Corpus) -> None:
        masking = self.masking
        if self.transformers_config and not self.attend_across_documents:
            raise InputError(
                "model.attend_across_documents=false needs Lehr's own encoder. Set data.pack=false instead."
            )
        if masking.mask_share + masking.random_share > 1 + 1e-9:
            raise InputError("model.mask_share and model.random_share add up to more than 1.")
        if masking.second_segment_only and not data.has_pairs:
            raise InputError("model.second_segment_only needs pairs of texts: set data.field and data.second_field.")
