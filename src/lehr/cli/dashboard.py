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
        "--out", type=Path, default=Path("lehr-dashboard.json"), help="the definition, if W&B is not online"
    )


def run(arguments: Namespace) -> None:
    runs, _ = find_runs(parsing.paths_of(arguments))
    if not runs:
        raise InputError("none of these runs has finished.")
    from lehr.loggers.wandb_session import sync_command
    from lehr.reports import dashboard

    workspace = dashboard.build_workspace(runs, arguments.entity, arguments.project)
    try:
        print(dashboard.save_workspace(workspace))
    except dashboard.NotOnline as reason:
        dashboard.write_definition(workspace, arguments.out)
        print(f"W&B is {reason}, so the workspace's definition is in {arguments.out}.")
        homes = {home / "wandb" for run in runs for home in (run.folder.path, run.folder.path.parent)}
        uploads = [sync_command(home) for home in sorted(homes) if any(home.glob("offline-*"))]
        again = ["lehr", "dashboard", *map(str, arguments.paths)]
        again += [f"--{name}={value}" for name in ("entity", "project") if (value := getattr(arguments, name))]
        print("To put it online, once W&B is online and you have run `wandb login`:")
        print(*(f"  {step}" for step in (*uploads, shlex.join(again))), sep="\n")
