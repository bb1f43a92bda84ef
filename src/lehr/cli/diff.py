"""Show what differs between two runs.

examples:
  lehr diff runs/small runs/large

It compares their config, data, code, library versions, hardware and results.
"""

from argparse import ArgumentParser, Namespace
from typing import Any

from lehr.cli import parsing
from lehr.cli.printing import print_json, print_table, printable
from lehr.errors import InputError
from lehr.storage import comparing
from lehr.storage.folder import RunFolder
from lehr.storage.listing import look_at
from lehr.values import differences, spelled


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", metavar="RUN", help="two runs' folders")
    parsing.add_json(parser, "an object of sections, with a pair of values for each key that differs")
    parsing.hide_config_flags(parser)


def run(arguments: Namespace) -> None:
    if len(arguments.runs) != 2:
        raise InputError("name two runs' folders. `lehr runs` lists them.")
    folders = [RunFolder.open(path) for path in arguments.runs]
    sections, unknown = _compared(*folders)
    if arguments.json:
        print_json(sections | {"not_recorded": unknown})
        return
    changes = sections.pop("uncommitted")
    for name, pair in changes.items():
        first, second = (
            "changed" if patch else "not known" if comparing.patches(folder) is None else "as committed"
            for patch, folder in zip(pair, folders, strict=True)
        )
        sections["code"][name] = (first, "changed otherwise" if all(pair) else second)
    rows: list[tuple[Any, ...]] = [("", *(folder.path for folder in folders))]
    for title, pairs in sections.items():
        rows += [(title, "", "")] * bool(pairs)
        rows += [(f"  {key}", *(_cell(value, title) for value in pair)) for key, pair in pairs.items()]
    if len(rows) > 1:
        print_table(rows)
    same = [title for title, pairs in sections.items() if not (pairs or title in unknown or title == "origin")]
    if same:
        print(f"The same: {', '.join(same)}.")
    for title, paths in unknown.items():
        print(printable(f"Not recorded for {' or '.join(paths)}: {title}."))
    for place, folder in enumerate(folders):
        if text := "".join(pair[place] or "" for pair in changes.values()):
            lines = (printable(line.expandtabs(4)) for line in text.splitlines())
            print(f"\nUncommitted in {printable(str(folder.path))}:", *lines, sep="\n")


def _compared(*folders: RunFolder) -> tuple[dict[str, comparing.Differences], dict[str, list[str]]]:
    """The differences by section, and for some sections the runs of which too little is known."""
    first, second = records = [folder.read_record() for folder in folders]
    patches = [comparing.patches(folder) for folder in folders]
    origins = list(map(_origin, records))
    results = [
        {"status": run.status, "step": run.step, "best_step": run.record.get("best_step")} | run.metrics
        for run in (look_at(folder.path) for folder in folders)
    ]
    sections = {
        "config": comparing.of_configs(*(folder.read_config() for folder in folders)),
        "origin": differences(origins[0], origins[1]),
        "data": comparing.of_records(first, second, "data"),
        "code": comparing.of_records(first, second, "git"),
        "uncommitted": {} if patches == [None, None] else differences(patches[0] or {}, patches[1] or {}),
        "versions": comparing.of_records(first, second, "versions"),
        "hardware": comparing.of_records(first, second, "hardware"),
        "results": differences(results[0], results[1]),
    }
    known = {
        "data": [record["data"].get("fingerprint") for record in records],
        "code": [(r.get("git") or {}).get("commit") and p is not None for r, p in zip(records, patches, strict=True)],
        **{part: [record.get(part) for record in records] for part in ("versions", "hardware")},
    }
    unknown = {
        title: [str(folder.path) for folder, has in zip(folders, flags, strict=True) if not has]
        for title, flags in known.items()
    }
    return sections, {title: paths for title, paths in unknown.items() if paths}


def _origin(record: dict[str, Any]) -> dict[str, Any]:
    extensions = {
        f"from step {change['step']}": " ".join(f"{key}={spelled(new)}" for key, (_, new) in change["keys"].items())
        for change in record.get("changes") or ()
    }
    return {"parent": record.get("parent")} | extensions


def _cell(value: Any, section: str) -> str:
    return f"{value:.6g}" if section == "results" and isinstance(value, float) else spelled(value)
