"""What all sources of triples share: their rows are numbered and split, or put in the ids of a stored run."""

import logging
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from lehr import progress
from lehr.core import DataModule, Media, Splits, fingerprint, streams
from lehr.core.data import SPLITS
from lehr.core.folds import Fold
from lehr.errors import InputError, TwoReadings
from lehr.tasks.graph import baselines, inspection, splitting
from lehr.tasks.graph.false_triples import with_false_triples
from lehr.tasks.graph.graph import Graph
from lehr.tasks.graph.reading import Rows, in_ids_of, numbered

log = logging.getLogger(__name__)

# Ranking a triple scores every entity, as its head and as its tail. These bound triples × entities.
_MOST_RANKED_IN_A_BATCH = 2**28
_MOST_RANKED_IN_A_VALIDATION = 10**9
_SMALLEST_SAMPLE = 1000


class GraphData(DataModule[Graph]):
    """The base class of sources of triples.

    A subclass gives the rows of the splits that it has. Those that it lacks are held out from "train".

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
    def rows(self) -> dict[str, Rows]:
        """For "train", and perhaps "val" and "test": each triple's line number, and its three labels."""

    def parts(self) -> dict[str, Iterable[Rows]]:
        """Each split's `rows`, file by file."""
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
        return inspection.tables(self.splits.info)

    def _read(self) -> tuple[list[str], list[str], dict[str, Tensor], int]:
        """The entities, the relations, each split's distinct triples, and how many duplicates were dropped."""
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
        if not self.has_named_columns:
            self._require_relations_in_the_middle(graph)
        counts = {
            "entities": len(entities),
            "relations": len(relations),
            "duplicates": duplicates,
            "held_out_in_train": splitting.count_shared(torch.cat([graph.val, graph.test]), graph.train, len(entities)),
            "test_with_unseen_entities": splitting.count_unseen(graph.test, graph.train, len(entities)),
        }
        description = inspection.description(graph, self.source, self.columns_read, counts, bool(missing or fold))
        description += remark
        graph, remark = with_false_triples(graph, self.false_rows(), set() if fold else given)
        if self.shuffled:
            graph = replace(graph, learnt=baselines.shuffled(graph.train, len(entities)))
            kept = splitting.count_shared(graph.trained_on, graph.train, len(entities)) / len(graph.train)
            remark += f"\nThe training triples are shuffled with their degrees kept; {kept:.0%} of them are still true."
        return self._splits_of(graph, description + remark, counts)

    def _require_relations_in_the_middle(self, graph: Graph) -> None:
        """Ask which column holds the relations if an outer one has far fewer values than the middle one."""
        for column, order in ((0, "1,0,2"), (2, "0,2,1")):
            if 3 * (values := len(graph.train[:, column].bincount().nonzero())) < len(graph.relations):
                readings = {
                    "0,1,2": f"{len(graph.relations):,} relations",
                    order: f"{values:,} relations, in column {column}",
                }
                raise TwoReadings(self.source, {f"data.columns=[{key}]": text for key, text in readings.items()})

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
