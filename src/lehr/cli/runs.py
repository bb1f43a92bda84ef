"""List runs, with their status and result.

examples:
  lehr runs                                    all runs under runs/, newest first
  lehr runs --status killed,failed             those that went wrong
  lehr runs runs/transe model.dim=64,128       those in one folder that have either value
  lehr runs 'val/mrr>0.3' --show optimizer.lr  those above 0.3, with their learning rates
  lehr runs --sort metric --limit 1 --paths    the best run's folder

A condition compares a config key or a metric with a value, by =, !=, <, <=, > or >=.
Quote one that has < or >, which the shell would take for a redirection.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lehr.cli import parsing
from lehr.cli.filtering import CONDITION, parse_condition, sorted_runs, values_of
from lehr.cli.printing import print_json, print_table
from lehr.errors import InputError, advice
from lehr.storage.configs import defining
from lehr.storage.listing import STATUSES, Listed, list_runs
from lehr.values import spelled

_MOST_SETTINGS, _LONGEST_NOTE = 4, 70


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="*", metavar="PATH or CONDITION", help="folders to look in, and conditions that a run must meet"
    )
    parser.add_argument(
        "--status",
        action="append",
        default=[],
        metavar="STATUS,…",
        help=f"list only runs with these statuses: {', '.join(STATUSES)}",
    )
    parser.add_argument(
        "--sort",
        default="age",
        metavar="KEY",
        help="sort by age (the default), metric (the monitored one, best first), path, step, or any key or metric",
    )
    parser.add_argument("--reverse", action="store_true", help="reverse the order")
    parser.add_argument("--limit", "-n", type=int, metavar="N", help="list only the first N")
    parser.add_argument(
        "--show", action="append", default=[], metavar="KEY,…", help="show these config keys or metrics as columns"
    )
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print only JSON: a list with an object for each run")
    forms.add_argument("--paths", action="store_true", help="print only the folders, one on each line")
    parsing.hide_config_flags(parser)


def run(arguments: Namespace) -> None:
    conditions = [word for word in arguments.words if CONDITION.fullmatch(word) and not Path(word).exists()]
    paths = [Path(word) for word in arguments.words if word not in conditions]
    paths = paths or [Path("runs" if Path("runs").is_dir() else "")]
    statuses, shown = (
        [name for text in texts for name in text.split(",")] for texts in (arguments.status, arguments.show)
    )
    for status in set(statuses) - set(STATUSES):
        raise InputError(f"--status {status}: no such status.{advice(status, STATUSES)}")
    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit {arguments.limit}: it must be 1 or more.")
    tests, found = list(map(parse_condition, conditions)), list_runs(paths)
    values = {each.path: values_of(each) for each in found}
    known = dict.fromkeys(key for each in values.values() for key in each)
    for key in (*(key for key, _ in tests), *shown, *{arguments.sort} - {"age", "metric"}) if found else ():
        if key not in known:
            raise InputError(f"{key}: none of these runs has such a key or metric.{advice(key, known)}")
    chosen = [
        each
        for each in found
        if each.status in (statuses or [each.status])
        and all(key in values[each.path] and holds(values[each.path][key]) for key, holds in tests)
    ]
    chosen = sorted_runs(chosen, arguments.sort, arguments.reverse)[: arguments.limit]
    if arguments.json:
        print_json(list(map(_as_json, chosen)))
    elif arguments.paths:
        sys.stdout.writelines(f"{each.path}\n" for each in chosen)
    elif chosen:
        print_table(_rows(chosen, shown))
        counts = ", ".join(f"{count} {status}" for status, count in Counter(each.status for each in chosen).items())
        print(f"{len(chosen)}{f' of {len(found)}' * (len(chosen) < len(found))} run{'s' * (len(found) > 1)}: {counts}")
    else:
        print(f"None of the {len(found)} runs matches." if found else f"No runs in {', '.join(map(str, paths))}.")


def _rows(runs: Sequence[Listed], shown: Sequence[str]) -> list[Sequence[Any]]:
    """A column that is empty in every row is left out."""
    settings = {} if shown else _settings(runs)
    rows: list[Sequence[Any]] = [("folder", "model", "status", "step", "metric", "age", *shown, "settings", "note")]
    for run in runs:
        name, values = run.monitor[0] or next(iter(run.metrics), None), values_of(run)
        metric = f"{name} {run.metrics[name]:.4f}" if name in run.metrics else ""
        more = [run.metrics.get(key, spelled(values[key]) if key in values else "") for key in shown]
        note = run.note if len(run.note) <= _LONGEST_NOTE else run.note[: _LONGEST_NOTE - 1] + "…"
        start = (run.path, values.get("model", ""), run.status, "" if run.step is None else run.step)
        rows.append((*start, metric, _age(run.started), *more, settings.get(run.path, ""), note))
    columns = [column for column in zip(*rows, strict=True) if any(cell != "" for cell in column[1:])]
    return list(zip(*columns, strict=True))


def _settings(runs: Sequence[Listed]) -> dict[Path, str]:
    """For each run, the values in which it differs from most of the listed runs of its model, typed ones first."""
    by_model: dict[str, dict[Path, dict[str, str]]] = defaultdict(dict)
    for run in (run for run in runs if run.config):
        typed = {str(word).lstrip("+").partition("=")[0] for word in run.record.get("command") or ()}
        values = defining(run.config)
        own = {key: spelled(values[key]) for key in sorted(values, key=lambda key: key not in typed)}
        by_model[str(run.config.get("name"))][run.path] = own
    texts = {}
    for configs in by_model.values():
        counts = Counter(pair for config in configs.values() for pair in config.items())
        for path, config in configs.items():
            followed = (config.get("optimizer.lr"), config.get("trainer.max_steps"))  # a schedule repeats these
            rare = [
                f"{key}={value.rpartition('.')[2] if key.endswith('_target_') else value}"
                for key, value in config.items()
                if 2 * counts[key, value] <= len(configs) and not (key.startswith("schedules.") and value in followed)
            ]
            texts[path] = " ".join(rare[:_MOST_SETTINGS] + ["…"] * (len(rare) > _MOST_SETTINGS))
    return texts


def _age(started: datetime | None) -> str:
    if started is None:
        return ""
    seconds = max(0, int((datetime.now(UTC) - started).total_seconds()))
    units = (("d", 86400), ("h", 3600), ("min", 60))
    return next((f"{seconds // size} {unit}" for unit, size in units if seconds >= 2 * size), f"{seconds} s")


def _as_json(run: Listed) -> dict[str, Any]:
    return {
        "path": str(run.path),
        "name": run.config.get("name"),
        "status": run.status,
        "step": run.step,
        "best_step": run.record.get("best_step"),
        "monitor": run.monitor[0],
        "metrics": run.metrics,
        "started": run.started and run.started.isoformat(),
        "note": run.note or None,
        "config": {key: value for key, value in run.config.items() if key != "hydra"},
    }
