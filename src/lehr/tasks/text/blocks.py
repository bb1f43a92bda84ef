"""Stored tokens as batches of blocks: `[CLS]`, tokens, `[SEP]`, then padding."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from lehr.tasks.text.token_store import DOCUMENT_START, ID_BITS, WORD_START
from lehr.tasks.text.vocabulary import SpecialIds


@dataclass(frozen=True)
class Corpus:
    """What a masked language model must know of its text. A datamodule gives it as `splits.info`.

    Args:
        tokenizer: the whole tokenizer as JSON, so that the run needs no network later.
        token_counts: (vocabulary,) how often each token occurs in the training split.
        seq_len: the most tokens in a block, with `[CLS]` and `[SEP]`.
        has_pairs: whether each document is a pair of texts.
        content: a hash of all the tokens.
    """

    tokenizer: str
    token_counts: Tensor
    seq_len: int
    has_pairs: bool
    content: str


class Batch(NamedTuple):
    """Each is (batch, length), but for `numbers`: each block's place in its split.

    Attributes:
        documents: which of the block's documents a position belongs to, from 1; 0 for padding.
        segments: 1 in the second text of a pair, else 0.
    """

    ids: Tensor
    word_starts: Tensor
    documents: Tensor
    segments: Tensor
    numbers: Tensor


class Blocks:
    """Packed, the split's tokens are cut every `seq_len` − 2. Otherwise each document starts a block of its own."""

    def __init__(self, stem: Path, special: SpecialIds, corpus: Corpus, packed: bool, most: int | None = None) -> None:
        self.path, self.special, self.has_pairs = stem.with_suffix(".tokens"), special, corpus.has_pairs
        self.room, self.total = corpus.seq_len - 2, self.path.stat().st_size // 4
        self.bounds: np.ndarray | None = None
        pair = Tokenizer.from_str(corpus.tokenizer).encode("a", "a").ids if corpus.has_pairs else []
        self.second_separator = np.full(int(pair.count(special.sep) == 3), special.sep | WORD_START)  # RoBERTa has one
        if not packed or corpus.has_pairs:
            ends = np.fromfile(stem.with_suffix(".ends"), np.int64)
            starts = np.append(0, ends)[:-1]
            pieces = np.ones_like(ends) if corpus.has_pairs else -((starts - ends) // self.room)
            within = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
            self.bounds = np.append(np.repeat(starts, pieces) + within * self.room, self.total)
        count = -(-self.total // self.room) if self.bounds is None else len(self.bounds) - 1
        self.count = min(count, most or count)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, numbers: Tensor) -> Batch:
        tokens = np.memmap(self.path, np.int32, "r")  # mapped anew, so that pages read do not pile up in memory
        rows = [self._row(tokens, number) for number in numbers.tolist()]
        stored = np.full((len(rows), 2 + max(map(len, rows))), self.special.pad, np.int64)
        stored[:, 0] = self.special.cls
        for target, row in zip(stored, rows, strict=True):
            target[1 : 1 + len(row)], target[1 + len(row)] = row, self.special.sep
        flagged = torch.from_numpy(stored)
        ids, is_real = flagged & ID_BITS, torch.arange(stored.shape[1]) < torch.tensor([[2 + len(r)] for r in rows])
        begins_document, begins_word = flagged & DOCUMENT_START > 0, flagged & WORD_START > 0
        begins_document[:, 1], begins_word[:, 1] = False, True
        is_separator = ids == self.special.sep
        segments = ((is_separator.cumsum(1) > is_separator) & is_real & self.has_pairs).long()
        return Batch(ids, begins_word, (1 + begins_document.cumsum(1)) * is_real, segments, numbers)

    def document_hashes(self) -> np.ndarray:
        tokens, ends = np.memmap(self.path, np.int32, "r"), np.fromfile(self.path.with_suffix(".ends"), np.int64)
        return np.array([hash(tokens[start:end].tobytes()) for start, end in pairwise([0, *ends.tolist()])])

    def _row(self, tokens: np.ndarray, number: int) -> np.ndarray:
        if self.bounds is None:
            return tokens[number * self.room : (number + 1) * self.room]
        row = tokens[self.bounds[number] : self.bounds[number + 1]]
        if not self.has_pairs:
            return row
        first, room = int((row & ID_BITS == self.special.sep).argmax()), self.room - len(self.second_separator)
        kept = min(first, max((room - 1) // 2, room - (len(row) - first)))  # the longer text is trimmed to fit
        return np.concatenate([row[:kept], self.second_separator, row[first : first + room - kept]])
