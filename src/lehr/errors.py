"""The errors that reach a user as a short message and an exit code, never as a traceback."""

import difflib
from collections.abc import Iterable

_MOST_NAMES_LISTED = 24


class LehrError(Exception):
    """The base of Lehr's errors, whose messages say what is wrong, where, and what to do."""

    exit_code = 1


class InputError(LehrError):
    """The user's command, config or data is wrong."""

    exit_code = 2


class DamagedFile(InputError):
    """A stored file is missing, cut short, or not what it should be."""


class TwoReadings(InputError):
    """A file can be read in several ways, and a setting must choose one.

    Runs from before this was refused took the first without asking, so they are given it again.

    Args:
        what: the file.
        readings: a description of each way, under the `KEY=VALUE` that chooses it.
    """

    def __init__(self, what: str, readings: dict[str, str]) -> None:
        lines = [f"{setting}: {description}" for setting, description in readings.items()]
        super().__init__("\n".join([f"{what} can be read in more than one way. Choose with one of these:", *lines[:6]]))
        self.what, self.former = what, next(iter(readings))


class Unsuited(InputError):
    """An instrument cannot work with a module or its data. The instrument puts its name before the message."""


class RunError(LehrError):
    """A run cannot go on: its numbers diverged, or its folder cannot be written."""


class Interrupted(LehrError):
    """A signal stopped the run.

    Args:
        signal_number: the signal. The exit code is 128 more, as in a shell.
        message: what was saved, and how to carry on.
    """

    def __init__(self, signal_number: int, message: str = "") -> None:
        super().__init__(message or "Interrupted.")
        self.exit_code = 128 + signal_number


class Pruned(Exception):
    """A search has ended this trial early."""


def nearest(name: str, candidates: Iterable[str], count: int = 3) -> list[str]:
    """The closest spellings of `name`, best first, whatever their case."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    folded = name.casefold()
    close = difflib.get_close_matches(folded, by_folded, n=count, cutoff=0.6)
    containing = sorted((other for other in by_folded if len(folded) > 2 and folded in other), key=len)
    return [by_folded[match] for match in list(dict.fromkeys(close + containing))[:count]]


def advice(name: str, candidates: Iterable[str], prefix: str = "") -> str:
    """What to say after "no such name": the nearest spellings, and all the names if they are few."""
    names = list(candidates)
    matches = nearest(name, names)
    text = f" Did you mean {' or '.join(prefix + match for match in matches)}?" if matches else ""
    if 0 < len(names) <= _MOST_NAMES_LISTED:
        text += f"\nChoose from: {', '.join(names)}."
    return text
