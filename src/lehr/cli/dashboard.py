"""Build the W&B workspace for the runs under some paths.

lehr dashboard runs/transe
"""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from lehr.cli import parsing
from lehr.errors import InputError
from lehr.reports.finding import find_runs


def configure(parser: ArgumentParser) -> None:
    parsing.add_paths(parser)
    parser.add_argument("--entity", help="by default the runs' own, or yours")
    parser.add_argument("--project", help="by default the runs' own")
    parser.add_argument(
        "--out", type=Path, default=Path("lehr-dashboard.json"), help="the definition, if not logged in"
    )


def run(arguments: Namespace) -> None:
    runs, _ = find_runs(parsing.paths_of(arguments))
    if not runs:
        raise InputError("none of these runs has finished.")
    from lehr.reports import dashboard

    workspace = dashboard.build_workspace(runs, arguments.entity, arguments.project)
    if dashboard.can_save():
        print(dashboard.save_workspace(workspace))
        return
    dashboard.write_definition(workspace, arguments.out)
    homes = {home for run in runs for home in (run.folder.path, run.folder.path.parent) if (home / "wandb").is_dir()}
    print(f"W&B is offline or not logged in, so the workspace's definition is in {arguments.out}. To put it online:")
    steps = ["wandb login", *(f"wandb sync {shlex.quote(str(home / 'wandb'))}/offline-*" for home in sorted(homes))]
    print(*(f"  {step}" for step in (*steps, shlex.join(["lehr", "dashboard", *map(str, arguments.paths)]))), sep="\n")
