"""What the user has told W&B, and the background process through which its client works."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import ValidationError

from lehr.errors import InputError

if TYPE_CHECKING:
    import wandb

Mode = Literal["online", "offline", "disabled"]

DEFAULT_PROJECT = "lehr"
_CONNECT_SECONDS = 15
_UPLOAD_SECONDS = 120
_NOT_TAKEN_AS_WRITTEN = ("anonymous", "ignore_globs", "root_dir", "settings_system")


def user_settings() -> "wandb.Settings":
    """From W&B's settings files, and then its variables. W&B itself would drop a whole file for one bad value."""
    import wandb

    own_file = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb", "settings")
    settings = wandb.Settings(
        settings_system=str(own_file), init_timeout=_CONNECT_SECONDS, finish_timeout=_UPLOAD_SECONDS
    )
    files = settings.read_system_settings()
    for key, value in files.all().items():
        if key in wandb.Settings.model_fields and key not in _NOT_TAKEN_AS_WRITTEN:
            with naming_a_refusal(f"{key} in {' or '.join(map(str, files.sources))}"):
                setattr(settings, key, value)
    for name, value in os.environ.items():
        with naming_a_refusal(name):
            settings.update_from_env_vars({name: value})
    return settings


@contextmanager
def naming_a_refusal(source: str) -> Iterator[None]:
    import wandb

    try:
        yield
    except (ValidationError, wandb.errors.UsageError) as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ") if isinstance(error, ValidationError) else error
        raise InputError(f"W&B does not take this {source}: {reason}") from None


def mode_of(settings: "wandb.Settings") -> Mode:
    if settings.mode == "disabled":
        return "disabled"
    return "offline" if settings.mode in ("offline", "dryrun") else "online"


def why_not_online(settings: "wandb.Settings") -> str:
    if "WANDB_MODE" in os.environ:
        return f"WANDB_MODE={settings.mode}"
    return f"as its settings file says; `wandb {'enabled' if mode_of(settings) == 'disabled' else 'online'}` undoes it"


def sync_command(path: Path, *options: str) -> str:
    return shlex.join(["wandb", "sync", *options, str(path)])


class Session:
    """W&B's background process.

    Left to W&B, it ends in an exit hook, which prints a traceback if a scheduler has ended it first.
    """

    def __init__(self, mode: Mode) -> None:
        import wandb

        self.is_own, self.hooks = "WANDB_SERVICE" not in os.environ, (sys.excepthook, sys.exit)
        wandb.setup(wandb.Settings(silent=True, mode=mode))

    def is_logged_in(self) -> bool:
        import wandb

        return wandb.login(prompt=False, verify=False)

    def close(self, is_broken: bool = False) -> None:
        """End the process. One that the user's own code has started, or has a run in, is left while it works."""
        import wandb

        if is_broken or (self.is_own and wandb.run is None):
            with suppress(ConnectionError, SystemExit):  # the two ways in which it says that the process has died
                wandb.teardown()
            sys.excepthook, sys.exit = self.hooks  # W&B leaves its own, each of which prints a traceback once more
