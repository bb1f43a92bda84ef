"""What the commands' parsers share."""

import argparse
from pathlib import Path
from typing import Literal, NoReturn

from lehr.config import Catalog
from lehr.config.catalog import ROOT_CONFIG
from lehr.errors import InputError
from lehr.startup import import_lightning
from lehr.storage.folder import RunFolder


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}.\nSettings are written KEY=VALUE. See `{self.prog} --help`.")


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = _Parser(f"lehr {name}", None, description, formatter_class=formatter, add_help=False, allow_abbrev=False)
    parser.add_argument("-h", "--help", action="store_true", help="show this help")
    parser.add_argument(
        "--config-dir", "-cd", action="append", default=[], metavar="DIR", help="a folder of your own configs and code"
    )
    parser.add_argument("--config-path", "-cp", action="append", dest="config_dir", help=argparse.SUPPRESS)
    parser.add_argument(
        "--config-name",
        "-cn",
        default=ROOT_CONFIG,
        metavar="NAME",
        help="the root config in that folder; by default %(default)s",
    )
    return parser


def hide_config_flags(parser: argparse.ArgumentParser) -> None:
    """Leave them out of the help of a command that ignores them. They stay, so one alias serves all commands."""
    for action in parser._actions:
        if action.dest in ("config_dir", "config_name"):
            action.help = argparse.SUPPRESS


def add_run(parser: argparse.ArgumentParser, meaning: str = "a run's folder; `lehr runs` lists them") -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help=meaning)


def add_overrides(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=meaning)


def add_json(parser: argparse.ArgumentParser, shape: str) -> None:
    parser.add_argument("--json", action="store_true", help=f"print only JSON: {shape}")


def catalog_of(arguments: argparse.Namespace) -> Catalog:
    return Catalog(arguments.config_dir, arguments.config_name)


def folder_of(arguments: argparse.Namespace) -> RunFolder:
    if arguments.run is None:
        raise InputError("name a run's folder, such as runs/transe/20260101-120000-a1b2c3.")
    return RunFolder.open(arguments.run)


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="PATH", help="a run's folder, or a folder with runs below it"
    )


def paths_of(arguments: argparse.Namespace) -> list[Path]:
    if not arguments.paths:
        raise InputError("name a folder of runs, such as runs/.")
    return arguments.paths


def keys_of_run(arguments: argparse.Namespace, command: Literal["predict", "export"]) -> str:
    """What `--help` adds for a command whose keys depend on the run's model."""
    if arguments.run is None:
        return f"\n`lehr {command} RUN --help` lists the keys that this run's model takes.\n"
    folder = folder_of(arguments)
    import_lightning()
    from lehr.training.usage import help_for

    return "\n" + help_for(folder, catalog_of(arguments), command)
