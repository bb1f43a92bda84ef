"""What a user is told of a graph that was read: a few lines, and the tables of `lehr inspect`."""

from torch import Tensor

from lehr.core import Media, Table
from lehr.core.data import SPLITS
from lehr.tasks.graph.graph import Graph
from lehr.tasks.graph.splitting import count_shared, count_unseen
from lehr.values import amount

_REMARKS = {
    "duplicates": ("duplicate", "dropped"),
    "held_out_in_train": ("held-out triple", "also in training"),
    "test_with_unseen_entities": ("test triple", "with an entity unseen in training, and kept"),
}


def description(graph: Graph, source: str, columns_read: str, counts: dict[str, int], was_split: bool) -> str:
    return (
        f"Read {source}: {len(graph.entities):,} entities, {len(graph.relations):,} relations.\n"
        f"{columns_read}One triple is {_named(graph, graph.train[0])!s:.200}.\n"
        f"{'Split at random into' if was_split else 'It has'} {len(graph.train):,} training, "
        f"{len(graph.val):,} validation and {len(graph.test):,} test triples"
        + "".join(f"; {amount(counts[key], noun)} {said}" for key, (noun, said) in _REMARKS.items() if counts[key])
        + "."
    )


def tables(graph: Graph) -> Media:
    triples, count = {split: getattr(graph, split) for split in SPLITS}, len(graph.entities)
    first = [(split, *_named(graph, triple)) for split, part in triples.items() for triple in part[:3]]
    overlaps = [
        (split, len(part), count_shared(part, graph.train, count), count_unseen(part, graph.train, count))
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


def _named(graph: Graph, triple: Tensor) -> tuple[str, str, str]:
    return graph.entities[triple[0]], graph.relations[triple[1]], graph.entities[triple[2]]
