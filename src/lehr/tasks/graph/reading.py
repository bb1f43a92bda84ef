"""Files of triples, as ids."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from lehr.errors import InputError
from lehr.files.folders import kind_of
from lehr.files.tables import Layout, TableOptions, TableReader
from lehr.files.text import read_lines
from lehr.tasks.graph.ntriples import parse_ntriples

Rows: TypeAlias = Iterable[tuple[int, Sequence[str]]]

TRIPLES = Layout(
    "a triple",
    {
        "head": ("head", "subject", "source", "from", "h", "s", "src", "subj", "headentity", "entity1", "node1"),
        "relation": ("relation", "predicate", "r", "p", "rel", "pred", "property", "edge", "type", "label", "verb"),
        "tail": ("tail", "object", "target", "to", "t", "o", "dst", "obj", "tailentity", "entity2", "node2"),
    },
)


def read_triples(path: Path, options: TableOptions) -> Rows:
    if kind_of(path) == ".nt":
        return parse_ntriples(read_lines(path, options.encoding), str(path))
    return TableReader.open(path, TRIPLES, options)


def numbered(rows: Mapping[str, Rows]) -> tuple[list[str], list[str], dict[str, Tensor]]:
    """Sorted entities and relations, and each split's triples as positions in them."""
    entities: dict[str, int] = defaultdict(count().__next__)
    relations: dict[str, int] = defaultdict(count().__next__)
    read = {}
    for split, table in rows.items():
        ids = array("q")
        for _, (head, relation, tail) in table:
            ids.extend((entities[head], relations[relation], entities[tail]))
        read[split] = torch.from_numpy(np.array(ids, dtype=np.int64)).view(-1, 3)
    entity_labels, relation_labels = sorted(entities), sorted(relations)
    if broken := next((label for label in entity_labels + relation_labels if "\n" in label or "\r" in label), None):
        raise InputError(f"the label {broken[:60]!r} holds a line break. Remove it, or look for a stray quote.")
    new_entities, new_relations = positions(entities, entity_labels), positions(relations, relation_labels)
    return entity_labels, relation_labels, {k: renumbered(v, new_entities, new_relations) for k, v in read.items()}


def positions(labels: Iterable[str], vocabulary: list[str]) -> Tensor:
    """Each label's place in the vocabulary, or −1."""
    places = {label: place for place, label in enumerate(vocabulary)}
    return torch.tensor([places.get(label, -1) for label in labels], dtype=torch.int64)


def renumbered(triples: Tensor, entities: Tensor, relations: Tensor) -> Tensor:
    return torch.stack([entities[triples[:, 0]], relations[triples[:, 1]], entities[triples[:, 2]]], dim=1)
