"""Writes the manual's tables from results.jsonl. A page marks a table's place with two comments that name it."""

import pkgutil
import re
from pathlib import Path

from figures import results
from figures.cells import Rows

PAGES = [results.ROOT / "README.md", *sorted(results.ROOT.glob("docs/*.md"))]
PLACE = re.compile(r"(<!-- table: ([\w.]+) -->\n).*?(<!-- end of table -->)", re.DOTALL)


def provenance() -> Rows:
    yield ["Figures", "Processor", "Commits"]
    commits: dict[tuple[str, str], dict[str, None]] = {}
    for line in results.read():
        found = commits.setdefault(("Benchmarks" if "benchmark" in line else "Runs", line["cpu"]), {})
        found |= dict.fromkeys(line["commit"].split(", "))
    for key, found in sorted(commits.items()):
        yield [*key, ", ".join(found)]


def markdown(name: str) -> str:
    """The table of a function in this folder, such as "speed.peers". A short row ends in empty cells."""
    heading, *body = pkgutil.resolve_name(f"figures.{name}")()
    rows = [f"| {' | '.join([*row, *[''] * (len(heading) - len(row))])} |" for row in (heading, *body)]
    return "\n".join([rows[0], "|---" * len(heading) + "|", *rows[1:]])


def filled(page: Path) -> str:
    return PLACE.sub(lambda place: f"{place[1]}\n{markdown(place[2])}\n\n{place[3]}", page.read_text("utf-8"))


def write() -> None:
    for page in PAGES:
        if (text := filled(page)) != page.read_text("utf-8"):
            page.write_text(text, "utf-8")
