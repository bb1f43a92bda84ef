"""The tables of `make bench`, with a column for each processor."""

import re
from collections.abc import Callable, Sequence

from figures import results
from figures.cells import Rows
from figures.results import Line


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


def with_unit(line: Line) -> str:
    return f"{figure(line['lehr'])} {line['unit']}"


def is_large_input(line: Line) -> bool:
    """Their names begin with the input's size."""
    return line["benchmark"][0].isdigit()


def costs() -> Rows:
    return by_processor(lambda line: "unit" in line and not is_large_input(line), ["Measure"], with_unit)


def large_inputs() -> Rows:
    return by_processor(is_large_input, ["Measure"], with_unit)


def ranges() -> Rows:
    """From the least to the greatest ratio, over the processors and over a model's sizes."""
    yield ["Work", "Beside", "Lehr's speed", "Processors measured"]
    for work, pattern in {
        "Training a graph model, with 1 negative": r"TransE, triples a second, 1 negative",
        "Training a graph model, with 64 negatives": r".*triples a second, 64 negatives",
        "Ranking a graph's triples": r".*to rank.*",
        "Pre-training or fine-tuning BERT": r"(BERT|Fine-tuning).* (tokens|texts) a second",
        "Training the VQ-transformer, or sampling from it": r"VQ-transformer.*",
    }.items():
        lines = [line for name, found in benchmarks().items() if re.fullmatch(pattern, name) for line in found.values()]
        ratios = [line["ratio"] for line in lines]
        span = " to ".join(dict.fromkeys(map(times, (min(ratios), max(ratios)))))
        yield [work, lines[0]["peer"], span, str(len({line["cpu"] for line in lines}))]


def resuming() -> Rows:
    counts = {"models": "Models", "kills": "SIGKILLs", "kills inside a write": "Of those, inside a write"}
    counts |= {"stop signals": "Stop signals", "runs": "Runs, each equal to the undisturbed one"}
    yield ["Processor", *counts.values()]
    for cpu, line in benchmarks()["Resuming"].items():
        yield [cpu, *(str(line[count]) for count in counts)]
