"""A knowledge graph, and its triples seen as questions with known answers."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lehr.core.kernels import fused_kernels_apply


@dataclass(frozen=True)
class Graph:
    """A knowledge graph: its labels, and its triples in three splits.

    Each tensor is (triples, 3) ids of head, relation and tail. An id is a label's place in its list.

    Args:
        entities: The entities' labels, in sorted order.
        relations: The relations' labels, in sorted order.
        train: The training triples.
        val: The validation triples.
        test: The test triples.
        val_false: Validation triples that are known to be false, for triple classification.
        test_false: Test triples that are known to be false.
        learnt: What the model learns from, where that is not `train`: a shuffle of it, or another graph's triples.
    """

    entities: list[str]
    relations: list[str]
    train: Tensor
    val: Tensor
    test: Tensor
    val_false: Tensor | None = None
    test_false: Tensor | None = None
    learnt: Tensor | None = None

    def __post_init__(self) -> None:
        for name in [name for name, value in vars(self).items() if value is None]:
            del vars(self)[name]  # fingerprints are made of `vars`, and those of stored runs must not change

    @property
    def trained_on(self) -> Tensor:
        """The triples that the model learns from: `learnt` if there are any, and otherwise `train`."""
        return self.train if self.learnt is None else self.learnt

    def all_triples(self) -> Tensor:
        """The triples of all three splits, which are the known facts that a ranking filters out."""
        return torch.cat([self.train, self.val, self.test])


class Questions(NamedTuple):
    """Triples with one end hidden: (anchor, relation, ?), or (?, relation, anchor) where `asks_head`."""

    anchors: Tensor
    relations: Tensor
    asks_head: Tensor
    answers: Tensor

    @classmethod
    def of(cls, triples: Tensor, asks_head: Tensor) -> "Questions":
        heads, relations, tails = triples.unbind(1)
        return cls(tails.where(asks_head, heads), relations, asks_head, heads.where(asks_head, tails))

    @classmethod
    def both_sides(cls, triples: Tensor) -> "Questions":
        asks_head = torch.arange(2 * len(triples), device=triples.device) >= len(triples)
        return cls.of(triples.repeat(2, 1), asks_head)


class KnownAnswers(NamedTuple):
    """The known answers to question i are `entities[starts[i]:ends[i]]`, in rising order."""

    starts: Tensor
    ends: Tensor
    entities: Tensor

    def mask(self, entity_count: int) -> Tensor:
        """(questions, entities), true where the entity is a known answer."""
        counts = self.ends - self.starts
        rows = torch.repeat_interleave(counts)
        places = torch.arange(len(rows), device=rows.device) + (self.ends - counts.cumsum(0))[rows]
        mask = torch.zeros(len(counts), entity_count, dtype=torch.bool, device=rows.device)
        mask[rows, self.entities[places]] = True
        return mask


class Facts:
    """A set of triples, searchable from either end. Each question with its answer is one sorted integer."""

    def __init__(self, triples: Tensor, entity_count: int, relation_count: int) -> None:
        self.entity_count, self.relation_count = entity_count, relation_count
        questions = Questions.both_sides(triples)
        codes = (self._first_codes(questions) + questions.answers).numpy()
        codes.sort()  # NumPy's vectorised sort is several times faster than torch's
        distinct = torch.from_numpy(codes).unique_consecutive()
        self.codes, self.answers = distinct, distinct % entity_count

    def answering(self, questions: Questions) -> KnownAnswers:
        """The known answers to each question."""
        first = self._first_codes(questions)
        self._follow(first)
        starts, ends = torch.searchsorted(self.codes, torch.stack([first, first + self.entity_count]))
        return KnownAnswers(starts, ends, self.answers)

    def contains(self, questions: Questions, candidates: Tensor) -> Tensor:
        """(questions, k): whether each candidate is a known answer. All questions may share one (k,) row."""
        if candidates.is_cpu and fused_kernels_apply():
            from lehr.tasks.graph.kernels.membership import contains

            found = torch.empty(len(questions.anchors), candidates.shape[-1], dtype=torch.bool)
            asked = torch.atleast_2d(candidates).contiguous()
            contains(*self.answering(questions), asked, self.entity_count, torch.get_num_threads(), found)
            return found
        return self.search(questions, candidates)

    def search(self, questions: Questions, candidates: Tensor) -> Tensor:
        """The same in plain torch. For a few candidates, that is done before a kernel would have loaded."""
        codes = self._first_codes(questions)[:, None] + candidates
        self._follow(codes)
        return self.codes[torch.searchsorted(self.codes, codes).clamp_(max=len(self.codes) - 1)] == codes

    def directed(self, questions: Questions) -> Tensor:
        """Each question's relation, numbered apart where the head is asked for."""
        return questions.relations + self.relation_count * questions.asks_head

    def _follow(self, other: Tensor) -> None:
        """Move to the device of `other`."""
        self.codes, self.answers = self.codes.to(other.device), self.answers.to(other.device)

    def _first_codes(self, questions: Questions) -> Tensor:
        return (self.directed(questions) * self.entity_count + questions.anchors) * self.entity_count
