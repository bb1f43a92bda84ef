"""The base class of the datamodules for plain text. It splits a subclass's documents, and caches their tokens."""

import json
import logging
import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from tokenizers import Tokenizer

from lehr import progress
from lehr.core import Media, Splits, Table, fingerprint
from lehr.core.data import SPLITS
from lehr.core.folds import Fold
from lehr.errors import InputError
from lehr.files.cache import cached_folder
from lehr.tasks.text.blocks import Blocks, Corpus
from lehr.tasks.text.documents import Document, cut, quoted, size_of
from lehr.tasks.text.folds import FoldedText
from lehr.tasks.text.token_store import TokenWriter
from lehr.tasks.text.tokenising import TokenisingData
from lehr.tasks.text.vocabulary import SpecialIds, train_tokenizer

log = logging.getLogger(__name__)

_CACHE_FORMAT = 3
_CHARACTERS_FOR_A_VOCABULARY = 8_000_000


class TextData(TokenisingData[Corpus]):
    """A subclass gives the documents of the splits it has. Those it lacks are cut from the end of "train"."""

    info_type = Corpus
    source: str
    has_pairs = False
    val_fraction = test_fraction = 0.05

    def __init__(
        self,
        tokenizer: str | None = None,
        vocab_size: Annotated[int, Field(ge=10)] = 8000,
        lowercase: bool = True,
        seq_len: Annotated[int, Field(ge=5)] = 128,
        pack: bool = True,
        eval_blocks: PositiveInt | None = None,
        revision: str | None = None,
        **loading: Any,
    ) -> None:
        super().__init__(**loading)
        self.tokenizer_name, self.vocab_size, self.lowercase = tokenizer, vocab_size, lowercase
        self.seq_len, self.pack, self.eval_blocks, self.revision = seq_len, pack, eval_blocks, revision

    @abstractmethod
    def identities(self) -> dict[str, Any]:
        """For each split that there is, JSON values that change whenever its documents do."""

    @abstractmethod
    def documents(self, split: str) -> Iterator[Document]:
        """Those of one of the splits in `identities`, in the same order at each call."""

    def load(self) -> Splits[Corpus]:
        if "train" not in self.identities():
            raise InputError(
                f"every file in {self.source} is named as held out. If none is, set data.split_names=false."
            )
        return self._splits(self.published_tokenizer(), fold=self.take_fold())

    def load_for(self, info: Corpus) -> Splits[Corpus]:
        """With the run's tokenizer. Other text than the run's own is tested whole, unless it has a test file."""
        if fold := self.take_fold():  # only the run's own text is folded
            with suppress(InputError):
                if (splits := self._splits(info.tokenizer, fold=fold)).info.content == info.content:
                    return splits
        whole = "test" not in self.identities() and not self.is_the_runs_own
        try:
            splits = self._splits(info.tokenizer)
            whole = whole and splits.info.content != info.content
        except InputError:
            if not whole:
                raise
        splits = self._splits(info.tokenizer, all_for_testing=True) if whole else splits
        return replace(splits, info=replace(splits.info, token_counts=info.token_counts))

    def inspect(self) -> Media:
        tokenizer, first, seen = Tokenizer.from_str(self.splits.info.tokenizer), [], {}
        for split in SPLITS:
            blocks = getattr(self.splits, split)
            ids = blocks[torch.arange(1)].ids[0, 1:-1][:24].tolist()
            first.append((split, " ".join(str(tokenizer.id_to_token(id_)) for id_ in ids)))
            seen[split] = blocks.document_hashes()
        sizes = [
            (
                split,
                each["documents"],
                each["tokens"],
                each["unknown"] / max(1, each["tokens"]),
                int(np.isin(seen[split], seen["train"]).sum()) if split != "train" else "",
            )
            for split, each in self.sizes.items()
        ]
        return {
            "First tokens": Table(("split", "tokens"), first),
            "Splits": Table(("split", "documents", "tokens", "share unknown", "also trained on"), sizes),
        }

    def _splits(self, tokenizer: str | None, all_for_testing: bool = False, fold: Fold | None = None) -> Splits[Corpus]:
        vocabulary = tokenizer or [self.vocab_size, self.lowercase]
        splitting = [self.val_fraction, self.test_fraction, all_for_testing, *([asdict(fold)] if fold else [])]
        key = fingerprint(_CACHE_FORMAT, self.identities(), vocabulary, splitting)
        folder = cached_folder("text", key, lambda target: self._tokenise(target, tokenizer, all_for_testing, fold))
        summary = json.loads((folder / "summary.json").read_bytes())
        tokenizer, content = (folder / "tokenizer.json").read_text("utf-8"), fingerprint(summary["digests"])
        token_counts = torch.from_numpy(np.load(folder / "counts.npy"))
        corpus = Corpus(tokenizer, token_counts, self.seq_len, self.has_pairs, content)
        special = SpecialIds.of(Tokenizer.from_str(tokenizer))
        train, val, test = (
            Blocks(folder / split, special, corpus, self.pack, None if split == "train" else self.eval_blocks)
            for split in SPLITS
        )
        counts = {name: summary[name] for name in ("documents", "tokens")} | {"vocabulary": len(corpus.token_counts)}
        sizes = summary["splits"]
        if (unknown := sum(each["unknown"] for each in sizes.values()) / max(1, counts["tokens"])) > 0.05:
            log.warning("%.0f%% of the tokens are unknown to the tokenizer. Does it suit this text?", 100 * unknown)
        self.sizes = sizes
        is_as_given = all_for_testing or (len(self.identities()) == len(SPLITS) and not fold)
        description = (
            f"Read {self.source}: {counts['documents']:,} documents, {counts['tokens']:,} tokens from a vocabulary of "
            f"{counts['vocabulary']:,}.\nThe first is {summary['first']}.\n"
            f"{'It has' if is_as_given else 'Split in order into'} {len(train):,} training, "
            f"{len(val):,} validation and {len(test):,} test blocks of up to {self.seq_len} tokens."
        )
        description += f"\n{fold.describe(is_the_test='test' not in self.identities())}" if fold else ""
        if copies := summary.get("copies"):
            description += f"\nLeft out {copies:,} documents that are copies of test documents."
        return Splits(corpus, train, val, test, content, description, counts)

    def _tokenise(self, folder: Path, stored_tokenizer: str | None, all_for_testing: bool, fold: Fold | None) -> None:
        """Fill a folder of the cache: the tokenizer, each split's tokens, their counts, and a summary."""
        present = list(self.identities())
        words = characters = documents = 0
        progress.stage("Measuring the text")
        for document in self.documents("train") if "train" in present else ():
            words += size_of(document)
            characters += sum(map(len, document))
            documents += 1
        if words == 0 and "train" in present:
            raise InputError(f"{self.source} is empty: it has no text.")
        in_letters = words < 100 and characters > 20 * words and not self.has_pairs  # too few to split by
        folded = FoldedText(fold, self.documents, present, self.val_fraction) if fold else None
        assigned = (
            folded.assigned if folded else partial(self._assigned, characters if in_letters else words, in_letters)
        )
        if stored_tokenizer:
            tokenizer = Tokenizer.from_str(stored_tokenizer)
        else:
            tokenizer = self._learnt_tokenizer(assigned(), characters)
        (folder / "tokenizer.json").write_text(tokenizer.to_str(), "utf-8")
        tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text
        progress.stage("Tokenising")
        first, special = "", SpecialIds.of(tokenizer)
        with ExitStack() as files:
            writers = {split: TokenWriter(folder / split, tokenizer, special.sep, files) for split in SPLITS}
            everything = (("test", document) for split in present for document in self.documents(split))
            for split, document in everything if all_for_testing else assigned():
                first = first or quoted(document)
                writers[split].add(document)
            for writer in writers.values():
                writer.flush()
        np.save(folder / "counts.npy", writers["train"].counts)
        named = (writers[split].documents for split in present if split != "train")  # a cut would count one twice
        summary = {
            "digests": [writer.digest.hexdigest() for writer in writers.values()],
            "documents": writers["test"].documents if all_for_testing else documents + sum(named),
            "tokens": sum(writer.length for writer in writers.values()),
            "first": first,
            "splits": {
                split: {"documents": each.documents, "tokens": each.length, "unknown": int(each.counts[special.unk])}
                for split, each in writers.items()
            },
        }
        if folded:
            summary |= {"documents": sum(writer.documents for writer in writers.values()), "copies": folded.copies}
        (folder / "summary.json").write_text(json.dumps(summary))

    def _learnt_tokenizer(self, assigned: Iterator[tuple[str, Document]], characters: int) -> Tokenizer:
        """From an even sample of the training text, which keeps memory flat."""
        progress.stage("Learning a vocabulary")
        stride = math.ceil(characters / _CHARACTERS_FOR_A_VOCABULARY)
        texts = (text for split, document in assigned if split == "train" for text in document)
        chunks = (text[start : start + 10_000] for text in texts for start in range(0, len(text), 10_000))
        sample = (chunk for place, chunk in enumerate(chunks) if place % stride == 0)
        return train_tokenizer(sample, self.vocab_size, self.lowercase)

    def _assigned(self, training_words: int, in_letters: bool) -> Iterator[tuple[str, Document]]:
        """Every document with its split."""
        present, fractions = list(self.identities()), {"val": self.val_fraction, "test": self.test_fraction}
        held = {
            split: max(1, round(share * training_words)) for split, share in fractions.items() if split not in present
        }
        if "train" in present:
            sizes = {"train": training_words - sum(held.values())} | held
            if sizes["train"] < 1:
                raise InputError(f"{self.source} has too little text to split into training, validation and test.")
            ends, names = np.cumsum(list(sizes.values())).tolist(), list(sizes)
            for part, document in cut(self.documents("train"), ends, min(sizes.values()) // 2, in_letters):
                yield names[part], document
        for split in (split for split in present if split != "train"):
            yield from ((split, document) for document in self.documents(split))
