"""Text in folds. Each is an unbroken stretch of documents, since neighbouring lines often belong to one article."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from lehr.core.data import SPLITS
from lehr.core.folds import Fold, content_keys
from lehr.errors import InputError
from lehr.tasks.text.documents import Document, normalised

_TRAIN, _VAL, _TEST, _NONE = range(4)


class FoldedText:
    """A document goes where the first one with its text went. For pairs, that is the first of their two texts."""

    def __init__(
        self, fold: Fold, documents: Callable[[str], Iterator[Document]], present: Sequence[str], val_fraction: float
    ) -> None:
        self.documents, self.present = documents, present
        firsts, wholes = _keys(self._pool())
        is_used = ~np.isin(wholes, _keys(self._test())[1])
        _, starts, owners = np.unique(firsts[is_used], return_index=True, return_inverse=True)
        fold.require(len(starts), "different documents to fold")
        is_held = np.arange(len(starts)) * fold.count // len(starts) == fold.index
        in_order = np.where(is_held, _VAL if "test" in present else _TEST, _TRAIN)
        if "test" not in present:
            if len(others := np.flatnonzero(~is_held)) < 2:
                raise InputError(f"data.folds={fold.count} leaves too few documents for both training and validation.")
            in_order[others[-max(1, round(val_fraction * len(others))) :]] = _VAL
        self.places = np.full(len(is_used), _NONE, np.int8)
        self.places[is_used] = in_order[starts.argsort().argsort()][owners]
        self.copies = int((~is_used).sum())

    def assigned(self) -> Iterator[tuple[str, Document]]:
        """Every document with its split, less the copies of test documents."""
        for place, document in zip(self.places, self._pool(), strict=True):
            if place != _NONE:
                yield SPLITS[place], document
        yield from (("test", document) for document in self._test())

    def _pool(self) -> Iterator[Document]:
        return chain.from_iterable(self.documents(split) for split in self.present if split != "test")

    def _test(self) -> Iterable[Document]:
        return self.documents("test") if "test" in self.present else ()


def _keys(documents: Iterable[Document]) -> np.ndarray:
    """(2, documents): of each one's first text, and of all of it."""
    return content_keys(normalised(part) for each in documents for part in (each[:1], each)).reshape(-1, 2).T
