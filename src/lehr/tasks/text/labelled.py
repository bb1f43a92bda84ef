"""Texts or pairs with labels, split by label and tokenised."""

import logging
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from tokenizers import Tokenizer
from torch import Tensor

from lehr import progress
from lehr.core import HeldOutFraction, Media, Splits, Table, fingerprint
from lehr.core.data import SPLITS
from lehr.core.folds import content_keys
from lehr.errors import InputError
from lehr.tasks.text.documents import Document, normalised, quoted
from lehr.tasks.text.labels import Kind, LabelReader, Row, warn_of_doubtful
from lehr.tasks.text.stratified import few_of_each, held_out, strata_of
from lehr.tasks.text.texts import Texts, Tokens, for_whole_texts
from lehr.tasks.text.tokenising import TokenisingData
from lehr.tasks.text.vocabulary import SpecialIds, train_tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledCorpus:
    """What a classifier must know of its texts. A datamodule gives it as `splits.info`.

    Args:
        tokenizer: the whole tokenizer as JSON, so that the run needs no network later.
        kind: whether a text has one label ("single"), any number of them ("multiple"), or a "number".
        labels: their names, in the order of their ids; none for a number.
        prior: each label's share of the training examples, or the number's mean and deviation.
        seq_len: the most tokens of a text, with the special ones.
        fields: the names of the columns that held the text, or the pair.
        content: a hash of the examples as they were read.
    """

    tokenizer: str
    kind: Kind
    labels: list[str]
    prior: Tensor
    seq_len: int
    fields: list[str]
    content: str


class Batch(NamedTuple):
    """`targets` are in the order of `texts`."""

    texts: Texts
    targets: Tensor


class LabelledTexts:
    def __init__(self, rows: Sequence[Row], targets: Tensor, tokenizer: Tokenizer) -> None:
        self.documents, self.targets = [row.document for row in rows], targets
        self.tokens = Tokens(self.documents, tokenizer)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, numbers: Tensor) -> Batch:
        texts = self.tokens[numbers]
        return Batch(texts, self.targets[texts.numbers])

    def in_batch_order(self, numbers: Tensor) -> Tensor:
        """These examples' numbers in the order that their batch has, which is by length."""
        return numbers[self.tokens.lengths[numbers].argsort(stable=True)]


class Source(NamedTuple):
    """The rows of each split that there is, how their labels are to be read, and `LabelledCorpus.fields`."""

    rows: dict[str, list[Row]]
    reader: LabelReader
    fields: list[str]


class LabelledData(TokenisingData[LabelledCorpus]):
    """A subclass reads the splits that it has. Those it lacks are drawn from "train"."""

    info_type = LabelledCorpus
    name: str
    test_fraction = 0.1

    def __init__(
        self,
        tokenizer: str | None = None,
        revision: str | None = None,
        vocab_size: Annotated[int, Field(ge=10)] = 8000,
        lowercase: bool = True,
        seq_len: Annotated[int, Field(ge=6)] = 128,
        val_fraction: HeldOutFraction = 0.1,
        split_seed: int = 0,
        examples_per_label: PositiveInt | None = None,
        **loading: Any,
    ) -> None:
        super().__init__(**loading)
        self.tokenizer_name, self.revision, self.vocab_size, self.lowercase = tokenizer, revision, vocab_size, lowercase
        self.seq_len, self.val_fraction, self.split_seed = seq_len, val_fraction, split_seed
        self.examples_per_label = examples_per_label

    @abstractmethod
    def read(self, kind: Kind | None) -> Source:
        """Read the rows. `kind` is that of the stored run which they are read for, if there is one."""

    def load(self) -> Splits[LabelledCorpus]:
        source = self.read(None)
        labels = source.reader.names([row for rows in source.rows.values() for row in rows])
        if "train" not in source.rows:
            raise InputError(f"every file in {self.name} is named as held out. If none is, set data.split_names=false.")
        self._require_labels(source, labels)
        rows, notes = self._divided(source, labels)
        if not (tokenizer := self.published_tokenizer()):
            progress.stage("Learning a vocabulary")
            texts = [text for row in rows["train"] for text in row.document]
            tokenizer = train_tokenizer(texts, self.vocab_size, self.lowercase).to_str()
        kind, targets = source.reader.kind, source.reader.targets(rows["train"], labels)
        if kind != "number" and not (counts := label_counts(targets, len(labels))).all():
            unseen = [name for name, count in zip(labels, counts, strict=True) if not count]
            log.warning("%d labels have no training example, such as %r.", len(unseen), unseen[0])
        prior = _prior(targets, kind, len(labels))
        info = LabelledCorpus(tokenizer, kind, labels, prior, self.seq_len, source.fields, _content(source))
        return self._splits(info, source.reader, rows, notes)

    def load_for(self, info: LabelledCorpus) -> Splits[LabelledCorpus]:
        """With the run's tokenizer and labels. Other texts than its own are tested whole, or else their test file."""
        source = self.read(info.kind)
        if (source.reader.kind, len(source.fields)) != (info.kind, len(info.fields)):
            has = f"{'pairs' if info.fields[1:] else 'single texts'} and data.kind={info.kind}"
            raise InputError(f"{self.name} does not fit the run, which was trained with {has}.")
        if "train" in source.rows and (self.is_the_runs_own or _content(source) == info.content):
            rows, notes = self._divided(source, info.labels)
        else:
            self.take_fold()
            tested = source.rows.get("test") or [row for rows in source.rows.values() for row in rows]
            rows, notes = {"train": [], "val": [], "test": tested}, []
        return self._splits(replace(info, seq_len=self.seq_len), source.reader, rows, notes)

    def inspect(self) -> Media:
        info, splits = self.splits.info, {split: getattr(self.splits, split) for split in SPLITS}
        first = [
            (*(text[:100] for text in document), spelled_target(target, info))
            for document, target in zip(splits["train"].documents[:8], splits["train"].targets, strict=False)
        ]
        trained_on = _keys(splits["train"].documents)
        unknown = SpecialIds.of(Tokenizer.from_str(info.tokenizer)).unk
        sizes = [
            (
                split,
                len(each),
                float(each.tokens.lengths.float().mean()),
                each.tokens.cut,
                float((each.tokens.ids == unknown).float().mean()),
                int(np.isin(_keys(each.documents), trained_on).sum()) if split != "train" else "",
            )
            for split, each in splits.items()
        ]
        media: Media = {
            "First examples": Table((*info.fields, "label"), first),
            "Splits": Table(("split", "examples", "mean tokens", "cut", "share unknown", "also trained on"), sizes),
        }
        if info.labels:
            counts = (label_counts(each.targets, len(info.labels)).tolist() for each in splits.values())
            media["Labels"] = Table(
                ("label", *SPLITS), sorted(zip(info.labels, *counts, strict=True), key=lambda r: -r[1])
            )
        return media

    def _require_labels(self, source: Source, labels: Sequence[str]) -> None:
        kind, count = source.reader.kind, sum(map(len, source.rows.values()))
        if kind == "single" and count >= 20 and 2 * len(labels) > count:
            raise InputError(
                f"{self.name} has {len(labels):,} different labels in {count:,} rows, such as {labels[0]!r:.80}.\n"
                "If that is the wrong column, set data.field and data.label_field. For numbers, set data.kind=number."
            )
        if len(labels) < {"single": 2, "multiple": 1, "number": 0}[kind]:
            found = f"only the label {labels[0]!r:.80}" if labels else "no label"
            raise InputError(f"{self.name} has {found}, so there is nothing to tell apart.")
        if self.examples_per_label and kind == "number":
            raise InputError("data.examples_per_label does nothing for a number.")
        warn_of_doubtful(labels, kind)

    def _divided(self, source: Source, labels: Sequence[str]) -> tuple[dict[str, list[Row]], list[str]]:
        """The rows of all three splits, and what is to be said of them."""
        rows, notes, fold = dict(source.rows), [], self.take_fold()
        pool = rows["train"] + (rows.pop("val", []) if fold else [])
        strata, groups = strata_of(source.reader.targets(pool, labels)), _keys(row.document for row in pool)
        left, total = np.arange(len(pool)), len(pool)

        def hold_out(split: str, is_held: np.ndarray) -> np.ndarray:
            rows[split] = [pool[each] for each in left[is_held]]
            return left[~is_held]

        if fold:
            notes.append(fold.describe(is_the_test="test" not in rows))
            is_held = fold.holds(len(pool), "different texts", strata, groups, self.split_seed)
            left = hold_out("val" if "test" in rows else "test", is_held)
        for split, share in (("test", self.test_fraction), ("val", self.val_fraction)):
            if split not in rows:
                is_held = held_out(strata[left], groups[left], share * total / len(left), self.split_seed, split)
                left = hold_out(split, is_held)
        if self.examples_per_label:
            left = left[few_of_each(strata[left], self.examples_per_label, self.split_seed)]
        rows["train"] = [pool[each] for each in left]
        if copies := int(np.isin(_keys(row.document for row in rows["test"]), groups[left]).sum()):
            notes.append(f"{copies:,} of the test texts are also among the training texts.")
        return rows, notes

    def _splits(
        self, info: LabelledCorpus, reader: LabelReader, rows: dict[str, list[Row]], notes: list[str]
    ) -> Splits[LabelledCorpus]:
        progress.stage("Tokenising")
        tokenizer = for_whole_texts(info.tokenizer, self.seq_len)
        splits = [LabelledTexts(rows[split], reader.targets(rows[split], info.labels), tokenizer) for split in SPLITS]
        count, first = sum(map(len, splits)), next(each for each in splits if len(each))
        if cut := sum(each.tokens.cut for each in splits):
            notes = [*notes, f"{cut:,} of them are cut to data.seq_len={self.seq_len} tokens."]
        things, labels = "pairs" if info.fields[1:] else "texts", f"{len(info.labels):,} labels"
        target = {"single": f"one of {labels}", "multiple": f"any of {labels}", "number": "a number"}[info.kind]
        description = [
            f"Read {self.name}: {count:,} {things}, each with {target}.",
            f"The first is {quoted(first.documents[0])}, with {spelled_target(first.targets[0], info) or 'no label'}.",
            f"It has {len(splits[0]):,} training, {len(splits[1]):,} validation and {len(splits[2]):,} test {things}.",
        ]
        content = fingerprint(
            *(part for each in splits for part in (each.tokens.ids, each.tokens.lengths, each.targets))
        )
        train, val, test = splits
        counts = {things: count, "labels": len(info.labels)}
        return Splits(info, train, val, test, content, "\n".join(description + notes), counts)


def _keys(documents: Iterable[Document]) -> np.ndarray:
    return content_keys(map(normalised, documents))


def spelled_target(target: Tensor, info: LabelledCorpus) -> str:
    if info.kind == "number":
        return f"{float(target):.6g}"
    in_use = "".join(info.labels)
    separator = next((sign for sign in (", ", "; ") if sign[0] not in in_use), " | ")
    ids = target.nonzero()[:, 0] if target.ndim else target[None]
    return separator.join(info.labels[each] for each in ids.tolist())


def label_counts(targets: Tensor, labels: int) -> Tensor:
    return targets.sum(0) if targets.ndim > 1 else targets.bincount(minlength=labels)


def _prior(targets: Tensor, kind: Kind, labels: int) -> Tensor:
    """Shares have add-one smoothing, so that the baseline's loss is finite."""
    if kind == "number":
        return torch.tensor([float(targets.double().mean()), float(targets.double().std(correction=0)) or 1.0])
    return (label_counts(targets, labels) + 1) / (len(targets) + (labels if kind == "single" else 2))


def _content(source: Source) -> str:
    return fingerprint(*([split, [(row.document, row.cells) for row in rows]] for split, rows in source.rows.items()))
