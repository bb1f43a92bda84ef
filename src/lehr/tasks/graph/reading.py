"""Files of triples, as ids."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.csv
import torch
from torch import Tensor

from lehr import progress
from lehr.errors import InputError
from lehr.files.folders import files_at, kind_of, name_unused
from lehr.files.rows import Delimited, TableOptions
from lehr.files.splits import by_split, parted
from lehr.files.tables import Layout, Positions, TableReader
from lehr.tasks.graph import openke, rdf
from lehr.tasks.graph.graph import Graph

Rows: TypeAlias = Iterable[tuple[int, Sequence[str]]]

_ENDS = {
    **{"head": "tail", "subject": "object", "source": "target", "from": "to", "h": "t", "s": "o", "src": "dst"},
    **{"subj": "obj", "headentity": "tailentity", "entity1": "entity2", "node1": "node2", "xname": "yname"},
}
_NOT_TRIPLES = (".json", ".md", ".npy", ".npz", ".pkl", ".pickle", ".pt", ".png", ".yaml", ".zip")


def _with_paired_ends(readings: list[Positions], names: list[str]) -> list[Positions]:
    """Prefer the readings of a header whose head and tail have names that go together.

    Beside `entity1` and `entity2`, a `source` says where a fact came from. But it and `target` are weak proof.
    """
    paired = [each for each in readings if _ENDS[names[each[0]]] == names[each[2]]]
    if [names[each[0]] for each in paired[:1]] == ["source"]:
        return [each for each in readings if each in paired or min(len(names[each[0]]), len(names[each[2]])) > 1]
    return paired or readings


TRIPLES = Layout(
    "a triple",
    {
        "head": (" ".join(_ENDS),),
        "relation": ("relation predicate metaedge", "r p rel pred", "property edge type label verb"),
        "tail": (" ".join(_ENDS.values()),),
    },
    _with_paired_ends,
)


def graph_files(path: Path, by_name: bool | None) -> dict[str, list[Path]]:
    """Each split's one file, or the shards of one. Graphs come with many others, such as train_inverse.txt."""
    files = [file for file in files_at(path, None) if kind_of(file) not in _NOT_TRIPLES or file == path]
    found = by_split(path, files, by_name)
    for split, candidates in found.items():
        series: dict[str, list[Path]] = {}
        for file in candidates:
            shard = file.with_name(re.sub(r"-[0-9a-f]{6,}\b|\d+", "0", file.name))
            series.setdefault(shard.relative_to(path).as_posix() if path.is_dir() else shard.name, []).append(file)
        ranks = {name: _plainness(name) for name in series}
        if len(best := [name for name in series if ranks[name] == min(ranks.values())]) > 1:
            names = " and ".join(str(series[name][0].relative_to(path)) for name in best[:3])
            raise InputError(f"{path} has {names} as {split} triples. Keep one of them there, or name one file.")
        found[split] = series[best[0]]
    if not found:
        raise InputError(f"data.path={path} has no files of triples.")
    used = [file for paths in found.values() for file in paths]
    used += false_files(path).values() if by_name is not False else ()
    name_unused(path, [*used, *(names for file in used if "2id" in file.name for names in openke.name_files(file))])
    return found


def false_files(path: Path) -> dict[str, Path]:
    """A folder's valid_negatives and test_negatives, as CoDEx names them. The second is of no use alone."""
    files = sorted(file for file in path.glob("[!.]*") if file.is_file() and kind_of(file) not in _NOT_TRIPLES)
    named = {parted(file.name.partition(".")[0]): file for file in files}
    wanted = [(split, ((split,), frozenset([word]))) for split in ("val", "test") for word in ("negative", "negatives")]
    found = {split: named[name] for split, name in wanted if name in named}
    return found if "val" in found else {}


def _plainness(name: str) -> tuple[int | bool, ...]:
    """A sort key that puts first the name which is likeliest to be a split itself."""
    parts = [parted(part) for part in name.split(".")]
    is_usual = not {"train", "training", "valid", "val", "validation", "dev", "test"}.isdisjoint(
        name.lower().split(".")
    )
    is_bare = any(splits and not rest for splits, rest in parts)
    return not any(splits for splits, _ in parts), name.count("/"), not is_usual, not is_bare


def read_triples(path: Path, options: TableOptions) -> Rows:
    if kind_of(path) in (".json", ".jsonl", ".ndjson"):
        raise InputError(f"{path} is JSON, from which Lehr reads no triples. Save them as a table.")
    if suffix := rdf.format_of(path, options.encoding):
        return rdf.read_statements(path, suffix, options.encoding)
    if options.columns is None and openke.is_openke(path, options.encoding):
        return openke.read_ids(path, options.encoding)
    return TableReader(path, TRIPLES, options)


def as_columns(rows: Rows) -> list[list[pyarrow.Array]]:
    """Pieces of (heads, relations, tails), in any order."""
    pieces: list[list[pyarrow.Array]] = []
    if isinstance(rows, TableReader) and isinstance(text := rows.rows, Delimited):
        text.shortcut = lambda block: _take_plain_block(block, rows, text.sign, pieces)
    cells = (cells for _, cells in rows)
    while batch := list(islice(cells, 2**12)):
        pieces.append([pyarrow.array(column, pyarrow.string()) for column in zip(*batch, strict=True)])
    whole, pieces = pieces, []  # the shortcut, which the reader holds, must not keep them alive
    return whole


def _take_plain_block(block: str, table: TableReader, sign: str, pieces: list[list[pyarrow.Array]]) -> bool:
    """Add a block of lines to `pieces` if the reader would have no remark on it, and say whether it did.

    Arrow cuts lines ten times as fast as `csv`.
    """
    odd = ['"', "\n#", *(["\t"] if sign == " " else []), *([sign.join(table.header[:2])] if table.header else [])]
    if block[0] == "#" or not sign.isascii() or any(mark in block for mark in odd):
        return False
    names = list(map(str, range(table.width)))
    used = [names[position] for position in table.positions]
    try:
        cut = pyarrow.csv.read_csv(
            pyarrow.py_buffer(content := block.encode()),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=sign),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(used, pyarrow.string()), include_columns=used),
        )
    except pyarrow.ArrowInvalid:  # the reader names the line
        return False
    columns = [pyarrow.compute.ascii_trim(each, " ") if " " in block else each for each in cut.columns]
    if any(not pyarrow.compute.min(pyarrow.compute.binary_length(each)).as_py() for each in columns):
        return False
    pieces.append([each.chunk(0) for each in columns])
    return True


def numbered(files: Mapping[str, Iterable[Rows]]) -> tuple[list[str], list[str], dict[str, Tensor]]:
    """Sorted entities and relations, and each split's triples as positions in them."""
    read = {split: [piece for rows in parts for piece in as_columns(rows)] for split, parts in files.items()}
    sizes = {split: sum(len(piece[0]) for piece in pieces) for split, pieces in read.items()}
    heads, relations, tails = ([piece[at] for pieces in read.values() for piece in pieces] for at in range(3))
    del read
    progress.stage("Numbering the entities")
    triples, ends = np.empty((sum(sizes.values()), 3), np.int32), heads + tails
    del heads, tails
    relation_labels, triples[:, 1] = _sorted_ids(relations)
    entity_labels, ids = _sorted_ids(ends)
    triples[:, 0], triples[:, 2] = ids.reshape(2, len(triples))
    pyarrow.default_memory_pool().release_unused()
    splits = torch.from_numpy(triples).split(list(sizes.values()))
    return entity_labels, relation_labels, dict(zip(sizes, splits, strict=True))


def _sorted_ids(pieces: list[pyarrow.Array]) -> tuple[list[str], np.ndarray]:
    """The distinct labels in sorted order, and each cell's place among them.

    It empties `pieces`, to free their memory. Arrow's order of UTF-8 bytes is Python's order of texts.
    """
    encoded = pyarrow.compute.dictionary_encode(pyarrow.chunked_array(pieces, pyarrow.string()))
    pieces.clear()
    pyarrow.default_memory_pool().release_unused()
    if len(encoded) == 0:
        return [], np.empty(0, np.int32)
    order = pyarrow.compute.sort_indices(labels := encoded.chunk(0).dictionary)
    places = np.empty(len(order), np.int32)
    places[order.to_numpy()] = np.arange(len(order))
    ids = np.concatenate([places.take(each.indices.to_numpy()) for each in encoded.chunks])
    return pyarrow.compute.take(labels, order).to_pylist(), ids


def in_ids_of(graph: Graph, entities: list[str], relations: list[str], triples: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each split's triples, renumbered from these labels to the graph's. Those with a label that it lacks drop out."""
    ids = positions(entities, graph.entities), positions(relations, graph.relations)
    mapped = {split: renumbered(found, *ids) for split, found in triples.items()}
    return {split: found[(found >= 0).all(1)] for split, found in mapped.items()}


def positions(labels: Iterable[str], vocabulary: list[str]) -> Tensor:
    """Each label's place in the vocabulary, or −1."""
    places = {label: place for place, label in enumerate(vocabulary)}
    return torch.tensor([places.get(label, -1) for label in labels], dtype=torch.int64)


def renumbered(triples: Tensor, entities: Tensor, relations: Tensor) -> Tensor:
    return torch.stack([entities[triples[:, 0]], relations[triples[:, 1]], entities[triples[:, 2]]], dim=1)
