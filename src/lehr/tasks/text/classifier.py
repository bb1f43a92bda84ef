"""An encoder that is fine-tuned to give a text, or a pair of texts, one label, several labels or a number."""

import copy
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from lehr.core import Media, Prediction, Splits, Table, Totals, classifier_media
from lehr.core.task import BelowOne
from lehr.errors import InputError
from lehr.files.rows import TableOptions
from lehr.nn.objectives import Number, Objective, OneLabel, SeveralLabels
from lehr.tasks.text import answering, exporting
from lehr.tasks.text.documents import Document
from lehr.tasks.text.encoder import ClassifyingEncoder, Pooling
from lehr.tasks.text.encoder_task import EncoderTask
from lehr.tasks.text.labelled import Batch, LabelledCorpus, spelled_target
from lehr.tasks.text.texts import Texts
from lehr.tasks.text.through_transformers import ClassifyingModel

_OBJECTIVES: dict[str, Any] = {"single": OneLabel, "multiple": SeveralLabels, "number": Number}
_PROBLEMS = {"single": "single_label_classification", "multiple": "multi_label_classification", "number": "regression"}
_MISTAKES_SHOWN = 50


class TextClassifier(EncoderTask):
    """An encoder that gives a text, or a pair of texts, one label, several labels or a number.

    It is fine-tuned from a published model or a run of `MaskedLanguageModel`, or trained from scratch.

    Args:
        data: what is known of the texts, with their tokenizer and labels.
        pretrained: a name on the Hugging Face hub, a folder, or a run of `MaskedLanguageModel`. It gives the weights
            and the sizes. With None, the model starts from scratch.
        revision: a branch, tag or commit of `pretrained` on the hub; by default main.
        pooling: "mean" to classify by the mean of the tokens' states, which is the default, or "first" for the first
            token alone.
        dropout: the rate of dropout.
        label_smoothing: how far the targets are softened. A number takes none.
        architecture: from scratch, "bert"; also "modernbert", "roberta", "xlm-roberta" and "distilbert".
        transformers_config: the text of config.json, for an architecture that runs through transformers. It is filled
            in from `pretrained`.
        layers: how many transformer blocks it has; from scratch, 2.
        width: the length of a token's state; from scratch, 128.
        heads: how many attention heads a block has; from scratch, one for each 64 of the width.
        inner_width: that of the feed-forward layer; from scratch, 4 × width, or 8/3 × width for "modernbert".
        positions: the most tokens that it takes; from scratch, 512.
        vocab_size: the rows of its word embeddings; from scratch, the tokenizer's.
        norm_eps: the epsilon of its layer normalisation; from scratch, 1e-12.
    """

    info_type = LabelledCorpus
    metric_names = tuple(dict.fromkeys(OneLabel.metric_names + Number.metric_names))
    joined_totals = ("numbers", "guesses", "confidences")
    heap_slack = 0.3  # all its sizes vary, so a tight limit would cost a tenth of its time

    def __init__(
        self,
        data: LabelledCorpus,
        pretrained: str | None = None,
        revision: str | None = None,
        pooling: Pooling | None = None,
        dropout: BelowOne = 0.0,
        label_smoothing: BelowOne = 0.0,
        architecture: str | None = None,
        transformers_config: str | None = None,
        layers: PositiveInt | None = None,
        width: PositiveInt | None = None,
        heads: PositiveInt | None = None,
        inner_width: PositiveInt | None = None,
        positions: PositiveInt | None = None,
        vocab_size: PositiveInt | None = None,
        norm_eps: PositiveFloat | None = None,
    ) -> None:
        shape: dict[str, Any] = {"layers": layers, "width": width, "heads": heads, "inner_width": inner_width}
        shape |= {"positions": positions, "vocab_size": vocab_size, "norm_eps": norm_eps, "architecture": architecture}
        super().__init__(data, pretrained, revision, **shape, transformers_config=transformers_config)
        if label_smoothing and data.kind == "number":
            raise InputError("model.label_smoothing does nothing for a number.")
        self.corpus, self.names = data, data.labels or ["number"]
        self.objective: Objective = _OBJECTIVES[data.kind](data.prior, label_smoothing)
        if not self.transformers_config:
            self.encoder = ClassifyingEncoder(len(self.names), pooling or "mean", **self.body(dropout))
        elif pooling:
            raise InputError(f"model.pooling cannot be set: transformers makes {pretrained}, with its own pooling.")
        else:
            self.encoder = ClassifyingModel(self.transformers_config, dropout, **self._label_settings())
        self.require_room(data)

    @torch.no_grad()
    def initialise(self) -> None:
        self.start_positions_as_sinusoids()
        if self.corpus.kind == "multiple":  # most labels are rare, which would take the first steps to learn
            self.encoder.output.bias.copy_(self.corpus.prior.logit())
        super().initialise()

    def forward(self, texts: Texts) -> Tensor:
        """Give a batch's (texts, labels) probabilities, or its (texts, 1) numbers."""
        return self.objective.scores(self.encoder(texts))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self.objective.loss(self.encoder(batch.texts), batch.targets)}

    def tally(self, batch: Batch) -> Totals:
        outputs = self.encoder(batch.texts)
        rows = zip(self.joined_totals, (batch.texts.numbers, *self._worst(outputs, batch.targets)), strict=True)
        return self.objective.tally(outputs, batch.targets) | dict(rows)

    def metrics(self, totals: Totals) -> dict[str, float]:
        return self.objective.metrics({name: totals[name] for name in totals.keys() - self.joined_totals})

    def media(self, totals: Totals, data: Splits) -> Media:
        test: Any = data.test
        (numbers, order), kind = totals["numbers"].long().sort(), self.corpus.kind
        guesses, confidences, truths = totals["guesses"][order], totals["confidences"][order], test.targets[numbers]
        rows, wrong = [], int((confidences > 0).sum())
        for place in confidences.argsort(descending=True, stable=True)[: min(_MISTAKES_SHOWN, wrong)]:
            truth, guess = truths[place], guesses[place]
            said = float(guess) if kind == "number" else self.names[int(guess)]
            said = f"not {said}" if kind == "multiple" and truth[int(guess)] else said
            document = test.documents[numbers[place]]
            rows.append((*document, spelled_target(truth, self.corpus), said, float(confidences[place])))
        columns = (*("text", "second")[: len(self.corpus.fields)], "true", "predicted")
        media: Media = {"mistakes": Table((*columns, "error" if kind == "number" else "confidence"), rows)}
        if kind == "number":
            return media | {"predictions": classifier_media.predicted_against_true(truths, guesses)}
        if kind == "single":
            media["confusion"] = classifier_media.confusion_matrix(truths, guesses.long(), self.names)
        media["calibration"] = classifier_media.reliability(totals["calibration"])
        return media | {"labels": classifier_media.by_label(totals["labels"], self.names)}

    def predict(
        self,
        text: str | None = None,
        second: str | None = None,
        k: PositiveInt | None = None,
        ask: Literal["label", "embedding"] | None = None,
        input: Path | None = None,
        out: Path | None = None,
        field: int | str | None = None,
        second_field: int | str | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        quoting: bool | None = None,
    ) -> Prediction:
        """Give a text's likeliest labels, its number, or its embedding.

        Args:
            text: the text to answer for.
            second: the second text of a pair.
            k: how many labels; by default 5 for one text, and one answer for each row of a file.
            ask: by default "label", or "embedding" if `out` is an .npy file.
            input: a file with a text in each row, in the place of `text`. The keys after `out` go with it.
            out: a table to write the answers to, or an .npy file for embeddings.
            field: the text's column, by name or by position from 0; by default the run's, or one with a usual name.
            second_field: the column of a pair's second text.
            delimiter: what parts a table's cells; by default worked out.
            header: whether the first row holds names; by default worked out.
            encoding: such as cp1251; by default worked out.
            quoting: whether quotes enclose cells; by default wherever the format says so.
        """
        question: answering.Question
        fields = self.corpus.fields
        if answering.asked(ask, "label", out, k) == "label":
            has_second = second is not None or second_field is not None or bool(input and fields[1:])
            if has_second != bool(fields[1:]):
                advice = "pairs. Give second=TEXT too" if fields[1:] else "single texts, so it takes no second one"
                raise InputError(f"the run was trained on {advice}.")
            if k and self.corpus.kind == "number":
                raise InputError(f"k={k} does nothing here, since a text has one number.")
            question = _Labelling(self, k or (None if input else 5))
        else:
            question = answering.Embedding(self, self.corpus.seq_len)
        columns = answering.text_columns(field, second_field, fields)
        options = TableOptions(delimiter, header, None, encoding, quoting)
        return answering.answer(question, text, second, input, out, columns, options)

    def prediction_example(self) -> list[str]:
        return ["text=How do I set a breakpoint?", *["second=It is not hard."] * len(self.corpus.fields[1:])]

    def export(self, folder: Path) -> None:
        """Write the model and its tokenizer as a folder that Hugging Face's transformers loads."""
        encoder = self.encoder
        if self.corpus.kind == "number":  # so that the exported output is in the number's own unit
            encoder, (mean, deviation) = copy.deepcopy(encoder), self.corpus.prior
            encoder.output.weight.data.mul_(deviation)
            encoder.output.bias.data.mul_(deviation).add_(mean)
        if self.transformers_config:
            encoder.export(folder)
        else:
            exporting.export_encoder(encoder, self.sizes, self.special, folder, **self._label_settings())
        exporting.export_tokenizer(
            self.tokenizer, self.corpus.seq_len, self.has_segments, folder, split_special_tokens=True
        )

    def vocabulary(self) -> object:
        return super().vocabulary(), self.names

    def row_names(self, data: LabelledCorpus) -> dict[str, Sequence[Hashable]]:
        labels: Sequence[Hashable] = data.labels or [None]
        return super().row_names(data) | dict.fromkeys(("encoder.output.weight", "encoder.output.bias"), labels)

    def _worst(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each example's guess, and how sure or large a mistake it is, if any. Of several labels, the worst counts."""
        scores = self.objective.scores(outputs)
        if self.corpus.kind == "number":
            return scores[:, 0], (scores[:, 0] - targets).abs()
        confidences, guesses = (scores if targets.ndim == 1 else (scores - targets.float()).abs()).max(1)
        return guesses, confidences * (guesses != targets if targets.ndim == 1 else confidences > 0.5)

    def _label_settings(self) -> dict[str, Any]:
        ids = {name: id_ for id_, name in enumerate(self.names)}
        return {"id2label": dict(enumerate(self.names)), "label2id": ids, "problem_type": _PROBLEMS[self.corpus.kind]}


class _Labelling(answering.Question):
    """Asks for each text's `k` likeliest labels, or its number. Without a `k`, each text gets one row."""

    task: TextClassifier
    title = "Labels"

    def __init__(self, task: TextClassifier, k: int | None) -> None:
        super().__init__(task, task.corpus.seq_len)
        self.k, self.kind = k, task.corpus.kind
        self.columns = ("number",) if self.kind == "number" else ("label", "score")

    def answers(self, documents: Sequence[Document]) -> list[answering.Answer]:
        scores, names = self.each(documents, self.task), self.task.names
        if self.kind == "number":
            return [[row] for row in scores.tolist()]
        if self.kind == "multiple" and not self.k:  # the score is that of the exact set
            sets = (spelled_target(row, self.task.corpus) for row in scores > 0.5)
            return [[row] for row in zip(sets, scores.maximum(1 - scores).prod(1).tolist(), strict=True)]
        best = scores.topk(min(self.k or 1, len(names)))
        return [
            [(names[id_], score) for id_, score in zip(ids, values, strict=True)]
            for ids, values in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]
