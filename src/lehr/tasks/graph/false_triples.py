"""Adding to a graph the triples that are known to be false, which triple classification needs."""

import logging
from dataclasses import replace

from lehr.errors import InputError
from lehr.tasks.graph import splitting
from lehr.tasks.graph.graph import Graph
from lehr.tasks.graph.reading import Rows, in_ids_of, numbered

log = logging.getLogger(__name__)


def with_false_triples(graph: Graph, rows: dict[str, Rows], splits: set[str]) -> tuple[Graph, str]:
    """The graph with the false triples whose names it knows, and a remark on them for its description.

    They are used only if their splits are among `splits`, those that are still as their files gave them.
    """
    if not rows:
        return graph, ""
    if not splits >= rows.keys():
        return graph, "\nThe false triples are not used: their splits are not as the files give them."
    try:
        entities, relations, read = numbered({split: [each] for split, each in rows.items()})
    except InputError as error:  # such files come in many forms, and the graph is of use without them
        log.warning("The false triples are not used: %s", error)
        return graph, ""
    facts, usable = graph.all_triples(), in_ids_of(graph, entities, relations, read)
    false = {split: splitting.without(triples, facts, len(graph.entities)) for split, triples in usable.items()}
    remark = " and ".join(f"{len(each):,} {split}" for split, each in false.items()).replace("val", "validation")
    remark = f"\nTriple classification has {remark} triples that are false."
    if left_out := sum(len(read[split]) - len(false[split]) for split in read):
        remark += f" Left out {left_out:,} more, which are facts of the graph or have a name that it lacks."
    false = {split: each for split, each in false.items() if len(each)}
    return replace(graph, val_false=false.get("val"), test_false=false.get("test")), remark
