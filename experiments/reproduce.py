"""`make reproduce`: runs each study on seeds that had no part in choosing it, and prints ours beside the published.

Stop it at any time; it carries on where it was.
"""

import argparse
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from figures import cells, results, tables
from figures.studies import STUDIES, Study

import lehr
from lehr.cli import main as lehr_command
from lehr.files.atomic import write_atomically
from lehr.reports.finding import Run, find_runs
from lehr.values import flatten

NEEDED = re.compile(r"\{(\w+)\}")


def in_order(names: Sequence[str]) -> list[str]:
    """With the studies whose runs they build on."""
    needed = [each for name in names for each in NEEDED.findall(STUDIES[name].arguments)]
    return list(dict.fromkeys([*needed, *names]))


def command(name: str, out: Path, seeds: str | None, overrides: Sequence[str]) -> list[str]:
    words = [NEEDED.sub(lambda found: str(out / found[1] / "000"), word) for word in STUDIES[name].arguments.split()]
    shared = [f"seed={seeds or STUDIES[name].seeds}", "trainer.threads=1", *overrides, f"run_dir={out / name}"]
    return ["train", "-m", *words, *shared]


def measured(run: Run, study: Study) -> dict[str, float]:
    metrics = {name: value for name, value in run.metrics.items() if name.startswith("test/") or name == "val/loss"}
    if study.logged:
        logged = {f"{name}@{line['step']}": line[name] for line in run.folder.read_history() for name in line}
        metrics |= {name: logged[name] for name in study.logged if name in logged}  # a shortened run lacks some
    return certified(run.folder.path, study.radii) | metrics if study.radii else metrics


def certified(run: Path, radii: Sequence[float]) -> dict[str, float]:
    """It takes as long as the training, so its figures are kept beside the run's."""
    if not (kept := run / "certified.json").exists():
        found = lehr.load(run).evaluate({"certify": str(run / "certified"), "examples": 500, "trainer.threads": 1})
        write_atomically(kept, json.dumps(found))
    curve = np.loadtxt(run / "certified/accuracy.csv", delimiter=",", skiprows=1, ndmin=2)
    at_radii = {f"test/certified/accuracy@{each}": curve[curve[:, 0] >= each, 1].max(initial=0) for each in radii}
    return json.loads(kept.read_text("utf-8")) | at_radii


def portable(value: object) -> object:
    """Another study's run goes by that study's name, and not by its path."""
    return Path(value).parent.name if isinstance(value, str) and Path(value).parent.name in STUDIES else value


def lines_of(name: str, out: Path) -> Iterator[results.Line]:
    study, groups = STUDIES[name], defaultdict(list)
    for run in find_runs([out / name])[0]:
        groups[tuple(portable(flatten(run.config).get(key)) for key in study.by)].append(run)
    for setting, runs in groups.items():
        figures = [measured(run, study) for run in runs]
        yield {
            "study": name,
            "setting": list(setting),
            "seeds": [run.seed for run in runs],
            "cpu": results.processor(),
            "commit": ", ".join(dict.fromkeys((run.record["git"]["commit"] or "")[:7] for run in runs)),
            "minutes": [round(run.record["timing"]["train_seconds"] / 60, 2) for run in runs],
            "metrics": {key: [results.rounded(each[key]) for each in figures] for key in figures[0]},
        }


def show(name: str, lines: list[results.Line]) -> None:
    if STUDIES[name].by == ("data.scene",):  # papers give the mean over the scenes
        lines = [cells.pooled(lines)]
    for line in lines:
        title = " ".join(str(part).removeprefix("lehr.core.schedules.") for part in (name, *line["setting"]) if part)
        for metric, published in STUDIES[name].published.items():
            ours = cells.averaged(line["metrics"].get(metric, ()), 4) or "not measured"
            print(f"{title:<40} {metric:<25} {ours:<19}{published or 'none'}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="STUDY or KEY=VALUE", help="by default, all studies")
    parser.add_argument("--seeds", help="such as 1,2,3; by default three, or one where a run takes over five minutes")
    parser.add_argument("--out", type=Path, default=Path("runs/reproduce"))
    parser.add_argument("--record", action="store_true", help="keep the figures, and write the manual's tables anew")
    options = parser.parse_intermixed_args(argv)
    names = [word for word in options.words if "=" not in word] or list(STUDIES)
    overrides = [word for word in options.words if "=" in word]
    if unknown := set(names) - set(STUDIES):
        parser.error(f"no such study: {', '.join(unknown)}. Choose from {', '.join(STUDIES)}.")
    changed = [word for word in overrides if not word.startswith(("launcher", "logger"))]
    changed += ["--seeds"] if options.seeds else []
    if options.record and changed:
        parser.error(f"--record keeps the studies as they are defined. Leave out {' '.join(changed)}.")
    found = {}
    for name in in_order(names):
        if code := lehr_command(command(name, options.out, options.seeds, overrides)):
            return code
        found[name] = list(lines_of(name, options.out))
        if options.record:
            results.record(found[name])
    if options.record:
        tables.write()
    print(f"\n{'study':<40} {'metric':<25} {'Lehr':<19}published")
    for name, lines in found.items():
        show(name, lines)
    return 0


if __name__ == "__main__":
    sys.exit(main())
