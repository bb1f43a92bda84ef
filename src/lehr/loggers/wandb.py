"""Weights & Biases, which never prompts and never holds a run up for long."""

import logging
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lehr.core import Table
from lehr.loggers import agent
from lehr.loggers.base import RunLogger
from lehr.storage.folder import RunFolder
from lehr.values import Config

if TYPE_CHECKING:
    import wandb

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 15
_UPLOAD_SECONDS = 120


class WandbLogger(RunLogger):
    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        tags: tuple[str, ...] = (),
        notes: str | None = None,
        mode: Literal["auto", "online", "offline"] = "auto",
        shared_folder: bool = False,
    ) -> None:
        self.project, self.name, self.mode, self.shared_folder = project, name, mode, shared_folder
        self.labels: dict[str, Any] = {"entity": entity, "group": group, "tags": tags or None, "notes": notes}
        self.run: wandb.Run | None = None

    @property
    def experiment(self) -> "wandb.Run | None":
        return self.run

    def start(self, folder: RunFolder, run_id: str, config: Config) -> None:
        import wandb

        mode = os.environ.get("WANDB_MODE", "online") if self.mode == "auto" else self.mode
        quiet = wandb.Settings(silent=True)
        wandb.setup(quiet)
        reason = ""
        if mode == "online":
            try:
                if wandb.login(prompt=False, verify=False):
                    self.run = self._open(folder, run_id, config, mode)
                    log.info("W&B: %s", self.run.url)
                    return
                reason = " (not logged in)"
            except Exception as error:
                reason = f" ({type(error).__name__} when connecting)"
                wandb.teardown()  # the failed attempt still holds the run's id
                wandb.setup(quiet)
        self.run = self._open(folder, run_id, config, "disabled" if mode == "disabled" else "offline")
        if mode != "disabled":
            runs = f"{shlex.quote(str(self._home(folder) / 'wandb'))}/offline-*"
            log.info("W&B is offline%s. To upload later: wandb login && wandb sync %s", reason, runs)

    def _home(self, folder: RunFolder) -> Path:
        return folder.path.absolute().parent if self.shared_folder else folder.path

    def _open(self, folder: RunFolder, run_id: str, config: Config, mode: Any) -> "wandb.Run":
        import wandb

        run = wandb.init(
            id=run_id,
            resume="allow" if mode == "online" else None,
            project=self.project or os.environ.get("WANDB_PROJECT") or "lehr",
            name=self.name or f"{config['name']}-{folder.path.absolute().name}",
            dir=self._home(folder).absolute(),  # its background process may have another working directory
            config=agent.unlocked(config),
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(
                init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", _CONNECT_SECONDS)),
                finish_timeout=_UPLOAD_SECONDS,
                silent=True,
                console="off",
                symlink=False,  # links out of the folder would break when it is moved
                disable_git=True,  # a remote's address may hold a token
                disable_code=True,
                x_save_requirements=False,
            ),
            **self.labels,
        )
        run.define_metric("*", step_metric="step")  # W&B's own step starts again at 0 when an offline run resumes
        return run

    def log(self, step: int, values: dict[str, Any]) -> None:
        if self.run:
            self.run.log({"step": step} | values)

    def log_picture(self, step: int, name: str, path: Path) -> None:
        import wandb

        self.log(step, {f"media/{name}": wandb.Image(str(path))})

    def log_table(self, step: int, name: str, table: Table) -> None:
        import wandb

        self.log(step, {f"media/{name}": wandb.Table(list(table.columns), [list(row) for row in table.rows])})

    def finish(self, summary: dict[str, float], exit_code: int) -> None:
        if self.run:
            self.run.summary.update(summary)
            self.run.finish(exit_code=exit_code)
