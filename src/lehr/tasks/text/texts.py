"""Whole texts as batches without padding: their tokens lie end to end, shortest text first."""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Encoding, Tokenizer
from torch import Tensor

from lehr.tasks.text.documents import Document

_TEXTS_AT_ONCE = 2048


class Texts(NamedTuple):
    """`ids`, `segments` and `positions` are (tokens,).

    Attributes:
        starts: (texts,) the place of each text's first token.
        numbers: (texts,) each text's place among the `Tokens` that it came from.
        shapes: the (texts, length) of each run of equally long texts, which attention takes together.
    """

    ids: Tensor
    segments: Tensor
    positions: Tensor
    starts: Tensor
    numbers: Tensor
    shapes: tuple[tuple[int, int], ...]

    def means(self, states: Tensor) -> Tensor:
        """(tokens, width) to (texts, width)."""
        runs = zip(states.split([count * length for count, length in self.shapes]), self.shapes, strict=True)
        return torch.cat([run.unflatten(0, shape).mean(1) for run, shape in runs])


class Tokens:
    """Texts or pairs, with the tokenizer's own special tokens. `cut` is how many it had to shorten."""

    def __init__(self, documents: Sequence[Document], tokenizer: Tokenizer) -> None:
        ids, segments, lengths, self.cut = [np.empty(0, np.int32)], [np.empty(0, np.int8)], list[int](), 0
        for start in range(0, len(documents), _TEXTS_AT_ONCE):
            encodings = encode_documents(documents[start : start + _TEXTS_AT_ONCE], tokenizer)
            ids.append(np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int32))
            segments.append(np.fromiter(chain.from_iterable(each.type_ids for each in encodings), np.int8))
            lengths += map(len, encodings)
            self.cut += sum(bool(each.overflowing) for each in encodings)
        self.ids, self.segments = torch.from_numpy(np.concatenate(ids)), torch.from_numpy(np.concatenate(segments))
        self.lengths = torch.tensor(lengths, dtype=torch.long)
        self.starts = self.lengths.cumsum(0) - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, numbers: Tensor) -> Texts:
        lengths, order = self.lengths[numbers].sort(stable=True)
        numbers, starts = numbers[order], lengths.cumsum(0) - lengths
        positions = torch.arange(int(lengths.sum())) - starts.repeat_interleave(lengths)
        places = positions + self.starts[numbers].repeat_interleave(lengths)
        shapes = tuple((len(list(run)), length) for length, run in groupby(lengths.tolist()))
        return Texts(self.ids[places].long(), self.segments[places].long(), positions, starts, numbers, shapes)

    def batches(self, most_tokens: int = 4096) -> list[Texts]:
        """All of them, with texts of like length together."""
        lengths, order = self.lengths.sort(stable=True)
        sizes = (lengths.cumsum(0) // most_tokens).unique_consecutive(return_counts=True)[1]
        return [self[numbers] for numbers in order.split(sizes.tolist())]


def encode_documents(documents: Sequence[Document], tokenizer: Tokenizer) -> list[Encoding]:
    return tokenizer.encode_batch_fast([tuple(each) if each[1:] else each[0] for each in documents])


def for_whole_texts(tokenizer: str, most_tokens: int) -> Tokenizer:
    """A tokenizer from its JSON that cuts texts to `most_tokens`, and takes a "[SEP]" in a user's text for text.

    Of a pair, it shortens the longer text first.
    """
    result = Tokenizer.from_str(tokenizer)
    result.enable_truncation(most_tokens)
    result.encode_special_tokens = True
    return result
