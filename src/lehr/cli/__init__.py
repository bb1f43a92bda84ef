"""The `lehr` command.

Each subcommand is a module. Its docstring is its `--help`, `configure` adds its arguments, and `run` carries it out.
It may have a `listing`, which adds to the help. None imports torch at the top, so that help and mistakes answer fast.
"""

import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

from lehr import credentials
from lehr.cli import (
    average,
    clean,
    dashboard,
    diff,
    evaluate,
    export,
    inspect,
    predict,
    report,
    rerun,
    resume,
    runs,
    train,
    wandb_sweep,
)
from lehr.cli.parsing import command_parser
from lehr.console import show_messages
from lehr.errors import InputError, Interrupted, LehrError, advice

COMMANDS = {
    "train": train,
    "inspect": inspect,
    "resume": resume,
    "rerun": rerun,
    "eval": evaluate,
    "predict": predict,
    "export": export,
    "average": average,
    "runs": runs,
    "diff": diff,
    "clean": clean,
    "report": report,
    "dashboard": dashboard,
    "wandb-sweep": wandb_sweep,
}

_HELP = """usage: lehr COMMAND …

Train, resume and compare PyTorch Lightning models. To try it: lehr train data=umls

commands:
{commands}

`lehr COMMAND --help` has examples and options. `lehr --version` prints the version."""

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a `lehr` command in this process, and return its exit code.

    Args:
        argv: the words after `lehr`, such as `["train", "data=umls"]`; by default those of `sys.argv`.

    Returns:
        0 if it is done, 2 for wrong input, 128 plus the signal's number if it was interrupted, and otherwise 1.
    """
    show_messages()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label must not end the command in an ASCII locale
    try:
        _dispatch(list(sys.argv[1:] if argv is None else argv))
    except Interrupted as stop:
        with suppress(OSError):  # SIGHUP says that the terminal has gone
            print(stop, file=sys.stderr)
        return stop.exit_code
    except LehrError as error:
        return _report(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if (devices := sys.modules.get("lehr.training.devices")) and (refusal := devices.explained(error)):
            return _report(refusal)
        if not credentials.are_in_use():
            raise
        print(credentials.hidden(traceback.format_exc()), end="", file=sys.stderr)
        return 1
    return 0


def _report(error: LehrError) -> int:
    print("error: " + credentials.hidden(str(error)).replace("\n", "\n       "), file=sys.stderr)
    return error.exit_code


def _dispatch(argv: list[str]) -> None:
    if not argv or argv[0] in ("-h", "--help"):
        lines = [f"  {name:<13}{(module.__doc__ or '').splitlines()[0]}" for name, module in COMMANDS.items()]
        print(_HELP.format(commands="\n".join(lines)))
    elif {"-sc", "--shell-completion"}.intersection(argv[:2]):
        from lehr.cli.completion import complete

        complete(argv[-1], COMMANDS)
    elif argv[0] == "--version":
        from importlib.metadata import version

        print(f"lehr {version('lehr')}")
    elif argv[0] not in COMMANDS:
        raise InputError(f"{argv[0]}: no such command.{advice(argv[0], COMMANDS)}")
    else:
        command = COMMANDS[argv[0]]
        parser = command_parser(argv[0], command.__doc__)
        command.configure(parser)
        arguments = parser.parse_intermixed_args(train.for_argparse(argv[1:]) if command is train else argv[1:])
        if arguments.help:
            print(parser.format_help() + (command.listing(arguments) if hasattr(command, "listing") else ""), end="")
        else:
            command.run(arguments)
