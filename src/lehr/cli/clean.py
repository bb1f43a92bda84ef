"""Delete the checkpoints that finished runs no longer need.

examples:
  lehr clean runs/        show what would be deleted, and ask
  lehr clean runs/ --yes  delete without asking

It deletes last.ckpt and previous.ckpt, and keeps best.ckpt and every other file. A cleaned run
still evaluates, predicts and exports. It can be trained further only if its best step was its last.
"""

import logging
import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Sequence

from lehr.cli import parsing
from lehr.cli.printing import print_table, printable
from lehr.errors import InputError, LehrError, RunError
from lehr.storage.cleaning import Cleaning, clean, freed_bytes, plan_cleaning

log = logging.getLogger(__name__)

_MOST_NAMED = 3


def configure(parser: ArgumentParser) -> None:
    parsing.add_paths(parser)
    parser.add_argument("--yes", "-y", action="store_true", help="delete without asking")
    parser.add_argument("--pruned", action="store_true", help="also clean the trials that a search has pruned")
    parsing.hide_config_flags(parser)


def run(arguments: Namespace) -> None:
    paths = parsing.paths_of(arguments)
    if not (planned := plan_cleaning(paths, arguments.pruned)):
        raise InputError(f"there are no runs in {', '.join(map(str, paths))}.")
    chosen = [each for each in planned if each.files]
    _show(planned, chosen)
    if not chosen or not (arguments.yes or _agrees()):
        return
    done = []
    for each in chosen:
        try:
            clean(each)
            done.append(each)
        except LehrError as error:
            log.warning("%s", error)
    print(f"Freed {_size(done)}.")
    if len(done) < len(chosen):
        raise RunError(f"{len(chosen) - len(done)} of the {len(chosen)} runs could not be cleaned.")


def _show(planned: Sequence[Cleaning], chosen: Sequence[Cleaning]) -> None:
    if chosen:
        rows = [
            (
                each.folder.path,
                ", ".join(path.name for path in each.files),
                _size([each]),
                "cannot be extended" if each.ends_extending else "can still be extended",
            )
            for each in chosen
        ]
        print_table([("folder", "deletes", "frees", "afterwards"), *rows])
    left = defaultdict(list)
    for each in (each for each in planned if each.reason):
        left[each.reason].append(str(each.folder.path))
    for reason, names in left.items():
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        print(printable(f"Left alone, as {reason}: {', '.join(names[:_MOST_NAMED])}{more}"))
    print(f"This frees {_size(chosen)}. Every best checkpoint stays." if chosen else "There is nothing to free.")


def _agrees() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        print("Nothing was deleted, since there is no terminal to ask. Add --yes to delete.")
        return False
    print("Delete these files? [y/N] ", end="", file=sys.stderr, flush=True)
    if not (agrees := sys.stdin.readline().strip().lower() in ("y", "yes")):
        print("Nothing was deleted.")
    return agrees


def _size(cleanings: Sequence[Cleaning]) -> str:
    count = freed_bytes(file for each in cleanings for file in each.files.values())
    units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    return next((f"{count / size:.1f} {unit}" for unit, size in units if count >= size), f"{count} bytes")
