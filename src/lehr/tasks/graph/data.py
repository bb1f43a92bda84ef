"""Sources of triples: a user's files, the embedded graph, and the published benchmarks."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt

from lehr.core import HeldOutFraction
from lehr.files.rows import TableOptions
from lehr.files.tables import TableReader
from lehr.tasks.graph import benchmarks
from lehr.tasks.graph.datamodule import GraphData
from lehr.tasks.graph.reading import Rows, false_files, graph_files, read_triples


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
        """Each split's files, unless a subclass has its own `rows`."""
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


class Benchmark(GraphData):
    """A published graph with its standard split, downloaded once."""

    def __init__(self, name: Literal["umls", "fb15k237", "wn18rr", "codex_s"], **loading: Any) -> None:
        super().__init__(**loading)
        self.source = name

    def rows(self) -> dict[str, Rows]:
        return benchmarks.rows(self.source)

    def false_rows(self) -> dict[str, Rows]:
        return benchmarks.false_rows(self.source)
