"""Weights & Biases, which never prompts and never holds a run up for long."""

import logging
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lehr.core import Table
from lehr.loggers import agent
from lehr.loggers.base import RunLogger
from lehr.loggers.wandb_history import (
    PLACE_KEY,
    START,
    is_for_later,
    last_place,
    last_place_in,
    parts_of,
    without_cut_parts,
)
from lehr.loggers.wandb_session import (
    DEFAULT_PROJECT,
    Session,
    mode_of,
    naming_a_refusal,
    sync_command,
    user_settings,
    why_not_online,
)
from lehr.storage.folder import RunFolder
from lehr.storage.metrics import read_metrics
from lehr.values import Config

if TYPE_CHECKING:
    import wandb

log = logging.getLogger(__name__)


class WandbLogger(RunLogger):
    """`logger=wandb`: copies a run's config, metrics and media to W&B. conf/logger/wandb.yaml explains its keys."""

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
        artifact: bool = False,
    ) -> None:
        self.settings, self.shared_folder, self.artifact = user_settings(), shared_folder, artifact
        self.why_not_online = why_not_online(self.settings) if mode == "auto" else f"logger.mode={mode}"
        given: dict[str, Any] = {"project": project, "entity": entity, "mode": None if mode == "auto" else mode}
        given |= {"run_name": name, "run_group": group, "run_tags": tags, "run_notes": notes}
        for key in filter(given.get, given):
            with naming_a_refusal(f"logger.{key.removeprefix('run_')}"):
                setattr(self.settings, key, given[key])
        self.mode = mode_of(self.settings)
        self.run: wandb.Run | None = None
        self.session: Session | None = None
        self.has_lost_its_process, self.takes_tables = False, True

    @property
    def experiment(self) -> "wandb.Run | None":
        return self.run

    def start(self, folder: RunFolder, run_id: str, config: Config) -> None:
        self.folder, self.run_id, self.config = folder, run_id, config
        # Absolute, since W&B's background process may have another working directory.
        self.home = folder.path.absolute().parent if self.shared_folder else folder.path.absolute()
        self._begin_a_part()
        if self.mode == "disabled":
            log.info("W&B is disabled (%s).", self.why_not_online)
        elif self.mode == "offline":
            self._say_how_to_upload()
        elif self.run:
            log.info("W&B: %s", self.run.url)

    def _say_how_to_upload(self) -> None:
        log.info("W&B is offline (%s). To upload later: %s", self.why_not_online, sync_command(self.home / "wandb"))

    def _begin_a_part(self) -> None:
        """Open W&B's run, and give it the lines of metrics.jsonl that it lacks."""
        found, lines = parts_of(self.run_id, self.home / "wandb"), read_metrics(self.folder.metrics_path)
        parts = without_cut_parts(found)
        self.place = self.held = START
        self.session = Session(self.mode)
        if self.mode == "online" and (obstacle := self._connect(self.session, parts, bool(found or lines))):
            self.mode, self.why_not_online = "offline", obstacle
        if self.mode != "online":
            self._open(resume=True)  # without it, `wandb sync` would write this part over the one before
            self.held = last_place_in(parts) if self.mode == "offline" else START
        is_known = self.mode == "online" or bool(found)  # `wandb clean` deletes parts that were uploaded
        for line in lines:
            if is_known:
                self.log(line["step"], {name: value for name, value in line.items() if value is not None})
            else:
                self.place = self.place.next_at(line["step"])

    def _connect(self, session: Session, parts: list[Path], is_resumed: bool) -> str | None:
        """Open the run online, or return what stands in the way."""
        if any(map(is_for_later, parts)):
            return "an earlier part of this run must be uploaded first"
        try:
            if not session.is_logged_in():
                return "not logged in"
            # Syncing a part that does not resume puts each line where it was, so those that arrived are not doubled.
            summary = self._open(resume=is_resumed).summary
        except Exception as error:
            log.warning("W&B failed when connecting: %s", error)
            session.close(is_broken=True)  # the failed attempt still holds the run's id
            self.session = Session("offline")
            return "it could not connect"
        self.held = last_place(dict(summary))
        return None

    def _open(self, resume: bool) -> "wandb.Run":
        import wandb

        chosen = self.settings
        self.run = wandb.init(
            id=self.run_id,
            resume="allow" if resume else None,
            project=chosen.project or DEFAULT_PROJECT,
            entity=chosen.entity,
            name=chosen.run_name or f"{self.config['name']}-{self.folder.path.absolute().name}",
            group=chosen.run_group,
            tags=chosen.run_tags,
            notes=chosen.run_notes,
            dir=self.home,
            config=agent.unlocked(self.config),
            mode=self.mode,
            reinit="create_new",
            settings=wandb.Settings(
                init_timeout=chosen.init_timeout,
                finish_timeout=chosen.finish_timeout,
                finish_timeout_raises=True,
                silent=True,
                console="off",
                symlink=False,  # links out of the folder would break when it is moved
                disable_git=True,  # a remote's address may hold a token
                disable_code=True,
                x_save_requirements=False,
            ),
        )
        self.run.define_metric("*", step_metric="step")  # W&B's own step counts lines
        return self.run

    def log(self, step: int, values: dict[str, Any]) -> None:
        if not self.run:
            return
        place = self.place.next_at(step)
        if all(isinstance(value, Real) for value in values.values()):  # a line of metrics.jsonl
            self.place, values = place, values | {PLACE_KEY: list(place)}
        if place > self.held:
            self._send({"step": step} | values)

    def _send(self, row: dict[str, Any]) -> None:
        try:
            if self.run and not self.has_lost_its_process:
                self.run.log(row)
        except ConnectionError:  # a scheduler signals every process of a job; the checkpoint comes first
            self.has_lost_its_process = True

    def _replace_a_lost_process(self) -> None:
        if self.has_lost_its_process and self.session:
            self.session.close(is_broken=True)
            self.run, self.has_lost_its_process, former = None, False, self.mode
            self._begin_a_part()
            if self.mode != former:
                self._say_how_to_upload()

    def log_picture(self, step: int, name: str, path: Path) -> None:
        import wandb

        self._replace_a_lost_process()
        self._send({"step": step, f"media/{name}": wandb.Image(str(path))})

    def log_table(self, step: int, name: str, table: Table) -> None:
        import wandb

        self._replace_a_lost_process()
        try:
            if self.takes_tables:
                self._send({"step": step, f"media/{name}": wandb.Table(list(table.columns), [*map(list, table.rows)])})
        except wandb.errors.CommError:  # unlike a line, each table waits for the server
            self.takes_tables = False
            log.warning("W&B does not answer, so it lacks this run's tables. They are in %s.", self.folder.media)

    def finish(self, summary: dict[str, float], exit_code: int) -> None:
        from wandb.sdk.mailbox import HandleAbandonedError, MailboxClosedError

        try:
            try:
                self._end_the_part(summary, exit_code)
            except (ConnectionError, HandleAbandonedError, MailboxClosedError):
                self.has_lost_its_process = True
                self._replace_a_lost_process()
                self._end_the_part(summary, exit_code)
        finally:
            if self.session:
                self.session.close()

    def _log_best_checkpoint(self, run: "wandb.Run", summary: dict[str, float]) -> None:
        import wandb

        if (path := self.folder.checkpoints / "best.ckpt").exists():
            metadata = summary | {"step": self.folder.read_record().get("best_step")}
            artifact = wandb.Artifact(f"model-{self.run_id}", type="model", metadata=metadata)
            artifact.add_file(str(path), name="model.ckpt")
            try:
                run.log_artifact(artifact, aliases=["best"])
            except wandb.errors.CommError:
                log.warning("W&B does not answer, so it lacks this run's artifact, %s.", path)

    def _end_the_part(self, summary: dict[str, float], exit_code: int) -> None:
        if not self.run:
            return
        part = Path(self.run.sync_dir)
        self.run.summary.update(summary)
        if self.artifact and exit_code == 0 and self.mode != "disabled":
            self._log_best_checkpoint(self.run, summary)
        try:
            self.run.finish(exit_code=exit_code)
        except TimeoutError:
            log.warning(
                "W&B did not get the whole run within %g seconds. To send the rest%s: %s",
                self.settings.finish_timeout,
                ", resume the run online, or" if exit_code > 128 else "",
                sync_command(part, "--include-online"),
            )
