"""Make a W&B workspace with a panel for each thing that some runs logged.

examples:
  lehr dashboard runs/transe

It prints the workspace's address. If W&B is not online, it writes the workspace's definition to a
file instead, and prints the commands that put it online.
"""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from lehr.cli import parsing
from lehr.errors import InputError
from lehr.reports.finding import find_runs


def configure(parser: ArgumentParser) -> None:
    parsing.add_paths(parser)
    parser.add_argument("--entity", help="the W&B user or team; by default that of the runs, or yours")
    parser.add_argument("--project", help="the W&B project; by default that of the runs")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("lehr-dashboard.json"),
        metavar="FILE",
        help="the file to write if W&B is not online; by default %(default)s",
    )
    parsing.hide_config_flags(parser)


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
