"""Writes the manual's tables from results.jsonl. A page marks a table's place with two comments that name it."""

import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from figures import results
from figures.results import Line
from figures.studies import STUDIES

PAGES = [results.ROOT / "README.md", *sorted(results.ROOT.glob("docs/*.md"))]
PLACE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end of table -->)", re.DOTALL)

Rows = Iterator[Sequence[str]]
"""The heading, and then the rows."""


def lines_of(study: str) -> list[Line]:
    return [line for line in results.read() if line.get("study") == study]


def one(study: str) -> Line:
    (line,) = lines_of(study)
    return line


def pooled(lines: Sequence[Line]) -> Line:
    """Each seed's mean over the settings."""
    metrics = {
        name: [statistics.fmean(values) for values in zip(*(line["metrics"][name] for line in lines), strict=True)]
        for name in lines[0]["metrics"]
    }
    return lines[0] | {"setting": [], "metrics": metrics}


def averaged(values: Sequence[float], digits: int, unit: str = "", spread: bool = True) -> str:
    """The mean over seeds, and with `spread` their standard deviation."""
    if not values:
        return ""
    mean = f"{statistics.fmean(values):.{digits}f}{unit}"
    return f"{mean} ± {statistics.stdev(values):.{digits}f}" if spread and len(values) > 1 else mean


def cell(line: Line, metric: str, digits: int = 3, percent: bool = False, spread: bool = False) -> str:
    values = [value * (100 if percent else 1) for value in line["metrics"].get(f"test/{metric}", ())]
    return averaged(values, digits, "%" * percent, spread)


def seeds(line: Line) -> str:
    return str(len(line["seeds"]))


def minutes(line: Line) -> str:
    mean = statistics.fmean(line["minutes"])
    return f"{mean:.1f}" if mean < 10 else f"{mean:.0f}"


def figure(value: float) -> str:
    """To three digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 2 else 2}f}×"


def benchmarks() -> dict[str, dict[str, Line]]:
    """By name, and then by processor."""
    found: dict[str, dict[str, Line]] = {}
    for line in results.read():
        if "benchmark" in line:
            found.setdefault(line["benchmark"], {})[line["cpu"]] = line
    return found


def by_processor(wanted: Callable[[Line], bool], heading: Sequence[str], text: Callable[[Line], str]) -> Rows:
    chosen = {name: lines for name, lines in benchmarks().items() if any(map(wanted, lines.values()))}
    processors = sorted({cpu for lines in chosen.values() for cpu in lines})
    yield [*heading, *processors]
    for name, lines in chosen.items():
        peer = [next(iter(lines.values()))["peer"]] if len(heading) > 1 else []
        yield [name, *peer, *(text(lines[cpu]) if cpu in lines else "" for cpu in processors)]


def beside(line: Line) -> str:
    return f"**{times(line['ratio'])}** ({figure(line['lehr'])} and {figure(line['theirs'])})"


def peers() -> Rows:
    return by_processor(lambda line: line.get("peer") not in (None, "causal"), ["Measure", "Peer"], beside)


def maskgit() -> Rows:
    return by_processor(lambda line: line.get("peer") == "causal", ["Measure"], beside)


def costs() -> Rows:
    return by_processor(lambda line: "unit" in line, ["Measure"], lambda line: f"{figure(line['lehr'])} {line['unit']}")


def speed_ranges() -> Rows:
    """From the least to the greatest ratio, over the processors and over a model's sizes."""
    yield ["Work", "Beside", "Lehr is faster by"]
    for work, pattern in {
        "Training a graph model, with 1 negative": r"TransE, triples a second, 1 negative",
        "Training a graph model, with 64 negatives": r".*triples a second, 64 negatives",
        "Ranking a graph's triples": r".*to rank.*",
        "Pre-training or fine-tuning BERT": r"(BERT|Fine-tuning).* (tokens|texts) a second",
        "Training the VQ-transformer, or sampling from it": r"VQ-transformer.*",
    }.items():
        lines = [line for name, found in benchmarks().items() if re.fullmatch(pattern, name) for line in found.values()]
        ratios = [line["ratio"] for line in lines]
        yield [work, lines[0]["peer"], f"{times(min(ratios))} to {times(max(ratios))}"]


def provenance() -> Rows:
    yield ["Figures", "Processor", "Commits"]
    commits: dict[tuple[str, str], dict[str, None]] = {}
    for line in results.read():
        commits.setdefault(("Benchmarks" if "benchmark" in line else "Runs", line["cpu"]), {})[line["commit"]] = None
    for key, found in sorted(commits.items()):
        yield [*key, ", ".join(found)]


def graphs() -> Rows:
    yield ["`experiment=`", "Test MRR", "Published", "Most frequent answers", "Test accuracy", "Seeds", "Minutes"]
    for data in ("fb15k237", "wn18rr", "codex_s"):
        for name in (name for name in STUDIES if name.endswith(data)):
            for line in lines_of(name):
                yield [
                    *(f"`{name}`", cell(line, "mrr", 4, spread=True), STUDIES[name].published["test/mrr"]),
                    *(cell(line, "baseline_mrr"), cell(line, "accuracy"), seeds(line), minutes(line)),
                ]


def errors(line: Line, kind: str, digits: int = 3, unit: str = "", spread: bool = False) -> str:
    return " / ".join(cell(line, f"{kind}{error}{unit}", digits, spread=spread) for error in ("ade", "fde"))


def eth_ucy() -> Rows:
    eqmotion = ["0.40 / 0.61", "0.12 / 0.18", "0.23 / 0.43", "0.18 / 0.32", "0.13 / 0.23", "0.21 / 0.35"]
    yield [
        *("`data.scene=`", "Best of 20", "EqMotion's", "Likeliest", "Constant velocity"),
        *("In the 50% and 90% regions", "Misses", "Collisions", "Minutes"),
    ]
    scenes = lines_of("trajectory_eth_ucy")
    for line, theirs in zip([*scenes, pooled(scenes)], eqmotion, strict=True):
        is_mean = not line["setting"]
        yield [
            *("mean" if is_mean else f"`{line['setting'][0]}`", errors(line, "min_", spread=is_mean), theirs),
            *(errors(line, "", spread=is_mean), errors(line, "constant_velocity_")),
            ", ".join(cell(line, f"coverage_{share}", 0, percent=True) for share in (50, 90)),
            *(cell(line, "miss_rate", 0, percent=True), cell(line, "collision_rate", 1, percent=True)),
            "" if is_mean else minutes(line),
        ]


def sdd() -> Rows:
    line = one("trajectory_sdd")
    yield ["Stanford Drone", "Pixels", "Metres"]
    yield ["Best of 20", errors(line, "min_", 2, "_px", spread=True), errors(line, "min_")]
    yield ["MART's best of 20", "7.43 / 11.82", ""]
    yield ["Likeliest", errors(line, "", 2, "_px", spread=True), errors(line, "")]
    yield ["Constant velocity", errors(line, "constant_velocity_", 2, "_px"), errors(line, "constant_velocity_")]


TABLES = {each.__name__: each for each in (provenance, graphs, eth_ucy, sdd, peers, maskgit, costs, speed_ranges)}


def markdown(rows: Rows) -> str:
    heading, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([heading, "|---" * (heading.count("|") - 1) + "|", *body])


def filled(page: Path) -> str:
    return PLACE.sub(lambda place: f"{place[1]}\n{markdown(TABLES[place[2]]())}\n\n{place[3]}", page.read_text("utf-8"))


def write() -> None:
    for page in PAGES:
        if (text := filled(page)) != page.read_text("utf-8"):
            page.write_text(text, "utf-8")
