"""Datamodules for knowledge graphs: a user's files, the embedded graph, and the published benchmarks."""

import csv
import logging
import tarfile
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from lehr import progress
from lehr.core import DataModule, HeldOutFraction, Media, Splits, Table, fingerprint, streams
from lehr.core.data import SPLITS
from lehr.core.folds import Fold
from lehr.errors import InputError, TwoReadings
from lehr.files.downloads import RemoteFile, github_file
from lehr.files.rows import TableOptions
from lehr.files.tables import TableReader
from lehr.tasks.graph import baselines, splitting
from lehr.tasks.graph.false_triples import with_false_triples
from lehr.tasks.graph.graph import Graph
from lehr.tasks.graph.reading import Rows, false_files, graph_files, in_ids_of, numbered, read_triples

log = logging.getLogger(__name__)

# Ranking a triple scores every entity, as its head and as its tail. These bound triples × entities.
_MOST_RANKED_IN_A_BATCH = 2**28
_MOST_RANKED_IN_A_VALIDATION = 10**9
_SMALLEST_SAMPLE = 1000


class GraphData(DataModule[Graph]):
    """A subclass gives the rows of the splits it has. Those it lacks are held out from "train".

    Args:
        val_sample: how many validation triples are ranked. By default all are, unless that would take long.
        shuffled: train on random triples with the same degrees, as a baseline. The other splits stay real.
    """

    info_type = Graph
    source: str
    val_fraction = test_fraction = 0.05
    split_seed = 0
    columns_read = ""
    has_named_columns = True

    def __init__(
        self,
        batch_size: PositiveInt,
        eval_batch_size: PositiveInt | None = None,
        num_workers: NonNegativeInt = 0,
        val_sample: PositiveInt | Literal["all"] | None = None,
        shuffled: bool = False,
        **folding: Any,
    ) -> None:
        super().__init__(batch_size, eval_batch_size, num_workers, **folding)
        self.val_sample, self.shuffled = val_sample, shuffled

    @abstractmethod
    def rows(self) -> dict[str, Rows]: ...

    def parts(self) -> dict[str, Iterable[Rows]]:
        """The same for splits that are in several files."""
        return {split: [rows] for split, rows in self.rows().items()}

    def false_rows(self) -> dict[str, Rows]:
        """For "val" and "test", any triples that are known to be false."""
        return {}

    def load(self) -> Splits[Graph]:
        return self._split(*self._read())

    def load_for(self, info: Graph) -> Splits[Graph]:
        """Other data is put in the run's ids. A single file is tested whole, with the run's facts as the filter."""
        self.take_fold()  # only the run's own data is folded
        entities, relations, triples, duplicates = self._read()
        if (entities, relations) == (info.entities, info.relations) and "train" in triples:
            found = splitting.distinct(torch.cat(list(triples.values())), len(entities))
            if found.equal(splitting.distinct(info.all_triples(), len(entities))):
                return self._split(entities, relations, triples, duplicates)
        if self.is_the_runs_own and "test" not in triples:  # splitting it anew would test on what was trained on
            log.warning("%s no longer gives the run's triples, so it is tested on its own copy.", self.source)
            return self.stored_splits(info)
        usable = in_ids_of(info, entities, relations, triples)
        tested = "test" if "test" in usable else list(usable)[-1]
        if len(usable[tested]) == 0:
            raise InputError(f"no triple to test in {self.source} has entities and a relation that this run knows.")
        known = usable["train"] if tested != "train" and "train" in usable else info.all_triples()
        graph = Graph(info.entities, info.relations, known, usable.get("val", known[:0]), usable[tested])
        graph, remark = with_false_triples(replace(graph, learnt=info.trained_on), self.false_rows(), set(usable))
        unknown = len(triples[tested]) - len(usable[tested])
        seen = splitting.count_shared(graph.test, info.train, len(info.entities))
        description = (
            f"Read {self.source}: {len(graph.test):,} triples to test, of which the run trained on {seen:,}.\n"
            f"Left out {unknown:,} more, which name an entity or relation that the run does not know."
        )
        return self._splits_of(graph, description + remark)

    def stored_splits(self, info: Graph) -> Splits[Graph]:
        return self._splits_of(info)

    def evaluated_at_once(self) -> int:
        return max(1, min(self.eval_batch_size, _MOST_RANKED_IN_A_BATCH // len(self.splits.info.entities)))

    def inspect(self) -> Media:
        graph = self.splits.info
        triples, count = {split: getattr(graph, split) for split in SPLITS}, len(graph.entities)
        first = [(split, *_named(graph, triple)) for split, part in triples.items() for triple in part[:3]]
        overlaps = [
            (
                split,
                len(part),
                splitting.count_shared(part, graph.train, count),
                splitting.count_unseen(part, graph.train, count),
            )
            for split, part in list(triples.items())[1:]
        ]
        counts, common = graph.train[:, 1].bincount().sort(descending=True, stable=True)
        return {
            "First examples": Table(("split", "head", "relation", "tail"), first),
            "Overlap with training": Table(("split", "triples", "also trained on", "with an unseen entity"), overlaps),
            "Commonest relations": Table(
                ("relation", "training triples"),
                [(graph.relations[r], int(n)) for r, n in zip(common[:5], counts, strict=False)],
            ),
        }

    def _read(self) -> tuple[list[str], list[str], dict[str, Tensor], int]:
        entities, relations, read = numbered(self.parts())
        for split, found in read.items():
            if len(found) == 0:
                raise InputError(f"{self.source} has no {'' if len(read) == 1 else split + ' '}triples.")
        for labels in (entities, relations):
            forms = Counter(unicodedata.normalize("NFC", label) for label in labels if not label.isascii())
            for label in [label for label, count in forms.items() if count > 1][:1]:
                log.warning("%r is spelt in two Unicode forms, which count as two names.", label)
        progress.stage("Splitting the triples")
        triples = {split: splitting.distinct(found, len(entities)) for split, found in read.items()}
        return entities, relations, triples, sum(len(read[split]) - len(triples[split]) for split in read)

    def _split(
        self, entities: list[str], relations: list[str], triples: dict[str, Tensor], duplicates: int
    ) -> Splits[Graph]:
        if "train" not in triples:
            raise InputError(f"{self.source} has no file named train, such as train.txt or train.csv.")
        fractions, remark = {"val": self.val_fraction, "test": self.test_fraction}, ""
        given = set(triples)
        if fold := self.take_fold():
            triples, remark = self._with_fold(triples, fold, len(entities))
        if missing := [split for split in fractions if split not in triples]:
            sizes = [max(1, round(fractions[split] * len(triples["train"]))) for split in missing]
            parts = splitting.hold_out(triples["train"], sizes, self.split_seed)
            if any(len(part) == 0 for part in parts):
                raise InputError(
                    f"{self.source} is too small to split: holding out any of its {len(triples['train']):,} triples "
                    "would leave an entity or a relation unseen in training.\nGive a folder with train, valid and test."
                )
            triples = triples | dict(zip(["train", *missing], parts, strict=True))
        if len(entities) < 2:
            raise InputError(f"{self.source} has one entity, so there is nothing to rank it against.")
        graph = Graph(entities, relations, *(triples[split] for split in SPLITS))
        for column, order in ((0, "1,0,2"), (2, "0,2,1")) if not self.has_named_columns else ():
            if 3 * (values := len(graph.train[:, column].bincount().nonzero())) < len(relations):
                readings = {
                    "0,1,2": f"{len(relations):,} relations",
                    order: f"{values:,} relations, in column {column}",
                }
                raise TwoReadings(self.source, {f"data.columns=[{key}]": text for key, text in readings.items()})
        counts = {
            "entities": len(entities),
            "relations": len(relations),
            "duplicates": duplicates,
            "held_out_in_train": splitting.count_shared(torch.cat([graph.val, graph.test]), graph.train, len(entities)),
            "test_with_unseen_entities": splitting.count_unseen(graph.test, graph.train, len(entities)),
        }
        remarks = [self._description(graph, counts, bool(missing or fold)), remark]
        graph, remark = with_false_triples(graph, self.false_rows(), set() if fold else given)
        if self.shuffled:
            graph = replace(graph, learnt=baselines.shuffled(graph.train, len(entities)))
            kept = splitting.count_shared(graph.trained_on, graph.train, len(entities)) / len(graph.train)
            remark += f"\nThe training triples are shuffled with their degrees kept; {kept:.0%} of them are still true."
        return self._splits_of(graph, "".join([*remarks, remark]), counts)

    def _with_fold(self, triples: dict[str, Tensor], fold: Fold, entity_count: int) -> tuple[dict[str, Tensor], str]:
        """Every triple stays in some split, so the filter of known facts is the same for all folds."""
        test = {split: found for split, found in triples.items() if split == "test"}
        pool = splitting.distinct(torch.cat([triples[split] for split in triples.keys() - test]), entity_count)
        pool = splitting.without(pool, test["test"], entity_count) if test else pool
        train, held, kept = splitting.hold_out_fold(pool, fold, self.split_seed)
        if len(held) == 0:
            raise InputError(
                f"data.folds={fold.count}: each triple of fold {fold.index} has an entity or a relation "
                f"that the rest of {self.source} lacks, so none can be held out."
            )
        remark = f"\n{fold.describe(is_the_test=not test)}"
        if kept:
            remark += f"\nTraining keeps {kept:,} of the fold's triples, whose entity or relation no other fold has."
        return {"train": train, "val" if test else "test": held} | test, remark

    def _splits_of(self, graph: Graph, description: str = "", counts: dict[str, int] | None = None) -> Splits[Graph]:
        """`graph` keeps every validation triple, for the filter and the fingerprint."""
        val, counts = graph.val, counts or {}
        size = self.val_sample or max(_SMALLEST_SAMPLE, _MOST_RANKED_IN_A_VALIDATION // len(graph.entities))
        if isinstance(size, int) and size < len(val):
            val = val[torch.randperm(len(val), generator=streams.generator("validation sample"))[:size]]
            counts = counts | {"val_sampled_from": len(graph.val)}
            description += (
                f"\nValidation ranks a fixed sample of {size:,} of its {len(graph.val):,} triples "
                "(data.val_sample=all ranks them all, in a new run or in `lehr eval`).\n"
                "The test is never sampled."
            )
        content = fingerprint(*vars(replace(graph, val_false=None, test_false=None)).values())
        return Splits(graph, graph.trained_on, val, graph.test, content, description.strip(), counts)

    def _description(self, graph: Graph, counts: dict[str, int], was_split: bool) -> str:
        remarks = {
            "duplicates": "duplicates dropped",
            "held_out_in_train": "held-out triples also occur in training",
            "test_with_unseen_entities": "test triples have an entity unseen in training, and are kept",
        }
        return (
            f"Read {self.source}: {len(graph.entities):,} entities, {len(graph.relations):,} relations.\n"
            f"{self.columns_read}One triple is {_named(graph, graph.train[0])!s:.200}.\n"
            f"{'Split at random into' if was_split else 'It has'} {len(graph.train):,} training, "
            f"{len(graph.val):,} validation and {len(graph.test):,} test triples"
            + "".join(f"; {counts[name]:,} {remark}" for name, remark in remarks.items() if counts[name])
            + "."
        )


def _named(graph: Graph, triple: Tensor) -> tuple[str, str, str]:
    return graph.entities[triple[0]], graph.relations[triple[1]], graph.entities[triple[2]]


class Triples(GraphData):
    """One file of triples, or a folder with files named train, valid and test."""

    def __init__(
        self,
        path: Path,
        val_fraction: HeldOutFraction = 0.05,
        test_fraction: HeldOutFraction = 0.05,
        split_seed: NonNegativeInt = 0,
        delimiter: str | None = None,
        header: bool | None = None,
        columns: list[int | str] | None = None,
        encoding: str | None = None,
        quoting: bool | None = None,
        split_names: bool | None = None,
        **loading: Any,
    ) -> None:
        super().__init__(**loading)
        self.path, self.source = path, str(path)
        self.val_fraction, self.test_fraction, self.split_seed = val_fraction, test_fraction, split_seed
        self.options = TableOptions(delimiter, header, columns, encoding, quoting)
        self.split_names = split_names

    def rows(self) -> dict[str, Rows]:
        return {split: (row for rows in parts for row in rows) for split, parts in self._files().items()}

    def parts(self) -> dict[str, Iterable[Rows]]:
        """A subclass's own `rows` still count."""
        return dict(self._files()) if type(self).rows is Triples.rows else super().parts()

    def false_rows(self) -> dict[str, Rows]:
        files = false_files(self.path) if self.split_names is not False else {}
        return {split: _lazily(path, self.options) for split, path in files.items()}

    def _files(self) -> dict[str, Iterator[Rows]]:
        return {split: map(self._opened, paths) for split, paths in graph_files(self.path, self.split_names).items()}

    def _opened(self, path: Path) -> Rows:
        if isinstance(rows := read_triples(path, self.options), TableReader) and not self.columns_read:
            self.columns_read = f"Head, relation and tail are {rows.columns_used()}. "
            self.has_named_columns = bool(self.options.columns or rows.is_named)
        return rows


def _lazily(path: Path, options: TableOptions) -> Rows:
    yield from read_triples(path, options)


class Geography(GraphData):
    """Countries and cities, from GeoNames (CC BY 4.0) and Unicode CLDR. experiments/make_geography.py writes it."""

    source = "world geography (from GeoNames and CLDR)"

    def rows(self) -> dict[str, Rows]:
        return {"train": read_triples(Path(__file__).with_name("geography.tsv"), TableOptions("\t"))}


_CONVE = ("TimDettmers/ConvE", "f3c0eb286025410fa5b4c04696c918264163d0ca")
_CODEX = ("tsafavi/codex", "3132e426c2a6b643b70bad679905a3a6270be440")
_TABS: dict[str, Any] = {"delimiter": "\t", "quoting": csv.QUOTE_NONE}
_FILE_NAMES = dict(zip(SPLITS, ("train.txt", "valid.txt", "test.txt"), strict=True))

ARCHIVES = {
    name: github_file(name, *_CONVE, file, sha256)
    for name, file, sha256 in [
        ("umls", "umls.tar.gz", "26223aa91f0ec8db2324e0f489b9a4425e04d1d0df72ce5cfd62af4b91aee6fd"),
        ("fb15k237", "FB15k-237.tar.gz", "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8"),
        ("wn18rr", "WN18RR.tar.gz", "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"),
    ]
}
CODEX_S = {
    split: github_file("codex_s", *_CODEX, f"data/triples/codex-s/{_FILE_NAMES[split]}", sha256)
    for split, sha256 in [
        ("train", "64f93b7f314f3936a6f65739721429db3f6a7c8f5a1e1104ec3bb544f7434f59"),
        ("val", "3831c0e57daef03c3a18cdd1a72e370b496f696c5218883d35c7d2ab8a6a772c"),
        ("test", "27127fcb34688c4778e88a39ef3c9b540807da846021e9d9685660ac1838aca1"),
    ]
}
CODEX_S_FALSE = {
    split: github_file("codex_s", *_CODEX, f"data/triples/codex-s/{file}_negatives.txt", sha256)
    for split, file, sha256 in [
        ("val", "valid", "c1d84860d6ee786419f1f118d0e9479c6614283b3e267afc158734389036901f"),
        ("test", "test", "d3fb32c41f3be26d09484ace571965806f1ade0ca712551b0de684c283cdbb22"),
    ]
}


class Benchmark(GraphData):
    """A published graph with its standard split, downloaded once."""

    def __init__(self, name: Literal["umls", "fb15k237", "wn18rr", "codex_s"], **loading: Any) -> None:
        super().__init__(**loading)
        self.source = name

    def rows(self) -> dict[str, Rows]:
        if self.source == "codex_s":
            contents = {split: file.fetch().read_bytes() for split, file in CODEX_S.items()}
        else:
            with tarfile.open(ARCHIVES[self.source].fetch()) as archive:
                members = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
            contents = {split: members[name] for split, name in _FILE_NAMES.items()}
        return {split: _tabbed(content) for split, content in contents.items()}

    def false_rows(self) -> dict[str, Rows]:
        files = CODEX_S_FALSE if self.source == "codex_s" else {}
        return {split: _fetched(file) for split, file in files.items()}


def _fetched(file: RemoteFile) -> Rows:
    yield from _tabbed(file.fetch().read_bytes())


def _tabbed(content: bytes) -> Rows:
    return enumerate(csv.reader(content.decode().splitlines(), **_TABS))
