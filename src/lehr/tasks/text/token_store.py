"""A split's tokens on disk, written as a stream and read through a memory map, so that memory stays flat."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer, models

from lehr.tasks.text.documents import Document
from lehr.tasks.text.words import word_starts

ID_BITS = 2**29 - 1
WORD_START, DOCUMENT_START = 2**29, 2**30
"""Flags in each stored int32, above the token's id."""

_CHARACTERS_AT_ONCE = 2**17
_LONGEST_PIECE = 2**14

_Piece = tuple[str, bool, bool]
"""A text, whether it ends the first of a pair, and whether it ends its document."""


class TokenWriter:
    """Writes `NAME.tokens`, and `NAME.ends` with each document's end. A pair is stored as `first [SEP] second`."""

    def __init__(self, stem: Path, tokenizer: Tokenizer, separator: int, files: ExitStack) -> None:
        self.tokenizer, self.separator = tokenizer, separator
        self.tokens, self.ends = (files.enter_context(stem.with_suffix(s).open("wb")) for s in (".tokens", ".ends"))
        self.counts = np.zeros(max(tokenizer.get_vocab().values()) + 1, np.int64)
        self.digest, self.finds_words = hashlib.sha256(), not isinstance(tokenizer.model, models.WordPiece)
        self.waiting: list[_Piece] = []
        self.thread = files.enter_context(ThreadPoolExecutor(1))
        self.sent: tuple[list[_Piece], Future[list[Encoding]]] | None = None
        self.characters = self.length = self.document_start = self.documents = 0

    def add(self, document: Document) -> None:
        for place, text in enumerate(document, start=1):
            for piece, is_last in _pieces(text):
                self.waiting.append((piece, is_last and place < len(document), is_last and place == len(document)))
                self.characters += len(piece) + 16
                if self.characters > _CHARACTERS_AT_ONCE:
                    self._send()

    def flush(self) -> None:
        self._send()
        self._send()

    def _send(self) -> None:
        """The tokenizer works on these pieces, outside Python's lock, while the previous ones are written."""
        previous, texts = self.sent, [piece for piece, _, _ in self.waiting]
        self.sent = self.waiting, self.thread.submit(self.tokenizer.encode_batch, texts, add_special_tokens=False)
        self.waiting, self.characters = [], 0
        if previous:
            self._write(previous[0], previous[1].result())

    def _write(self, pieces: list[_Piece], encodings: list[Encoding]) -> None:
        ids: list[int] = []
        words: list[Any] = []
        starts, ends = [], []
        for encoding, (_, is_first_of_pair, ends_document) in zip(encodings, pieces, strict=True):
            before = len(ids)
            ids += encoding.ids + [self.separator] * is_first_of_pair
            words += encoding.word_ids + [-1] * is_first_of_pair
            if len(ids) > before:
                starts.append((before, WORD_START | DOCUMENT_START * (self.length + before == self.document_start)))
            if ends_document and self.length + len(ids) > self.document_start:
                self.document_start = self.length + len(ids)
                ends.append(self.document_start)
        tokens = np.fromiter(ids, np.int32, len(ids))
        self.counts += np.bincount(tokens, minlength=len(self.counts))
        tokens[1:][np.diff(np.fromiter(words, np.int32, len(words))) != 0] |= WORD_START
        places, flags = np.array(starts, np.int32).reshape(-1, 2).T
        tokens[places] |= flags
        self.digest.update(tokens.data)  # with the tokenizer's own words, as in the runs of format 1
        if self.finds_words:
            found = (
                np.append(word_starts(text, encoding.offsets), np.ones(int(is_first_of_pair), bool))
                for encoding, (text, is_first_of_pair, _) in zip(encodings, pieces, strict=True)
            )
            tokens = tokens & ~WORD_START | np.concatenate([np.zeros(0, bool), *found]) * np.int32(WORD_START)
        self.tokens.write(tokens.data)
        self.ends.write(np.array(ends, np.int64).data)
        self.length, self.documents = self.length + len(tokens), self.documents + len(ends)


def _pieces(text: str) -> Iterator[tuple[str, bool]]:
    """A text in pieces that end before a space, each with whether it is the last."""
    start = 0
    while len(text) - start > _LONGEST_PIECE:
        end = text.rfind(" ", start + 1, start + _LONGEST_PIECE)
        end = end if end > 0 else start + _LONGEST_PIECE
        yield text[start:end], False
        start = end
    yield text[start:], True
