"""The callback: when to save and to stop, and at which of Lightning's hooks a resumed run gets its state back."""

import math
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lehr.callbacks.exact_resume import limits, passes
from lehr.callbacks.exact_resume.agreement import agreed
from lehr.callbacks.exact_resume.module_state import ModuleState, digest
from lehr.callbacks.exact_resume.rank_state import RankState, is_accumulating
from lehr.callbacks.exact_resume.replay import Replay
from lehr.core import internals, streams
from lehr.core.sharding import is_sharded
from lehr.core.task_metrics import from_all_ranks, has_passed
from lehr.errors import InputError
from lehr.files.atomic import remove_partial_files
from lehr.signals import StopRequest
from lehr.storage.checkpoints import Checkpoint, Checkpoints, as_data, is_data
from lehr.storage.study import CURRENT_TRIAL

STATE_KEY = "exact_resume"
"""Where a checkpoint holds the list of the ranks' states."""
QUICK_SECONDS = 2.0


class Stopped(SystemExit):
    """Raised when a signal has ended training, after a checkpoint. Uncaught, it exits with 128 + its number."""


class ExactResume(Callback):
    """Saves checkpoints from which a run goes on as if it had never stopped.

    ```python
    resume = ExactResume("checkpoints", every_n_steps=100)
    Trainer(callbacks=[resume]).fit(model, data, ckpt_path=resume.latest)
    ```

    It also saves before a validation, on a stop signal, and when training ends. The global generators of torch, NumPy
    and Python are reseeded for each epoch, fetch and step, so nothing depends on what was drawn before a stop.

    Args:
        dirpath: the folder for `latest.ckpt` and `previous.ckpt`.
        every_n_steps: optimizer steps between checkpoints.
        minutes: the longest time between checkpoints. With neither, each epoch is saved.
        seed: of the random streams; by default torch's own, as `seed_everything` set it.
        auto_resume: go on from `latest` though `fit` has no `ckpt_path`, for a script that only a config can change.
            A trial that `hydra/sweeper=lehr` takes up again does so anyway.
    """

    def __init__(
        self,
        dirpath: Path | str = "checkpoints",
        every_n_steps: int | None = None,
        minutes: float | None = None,
        seed: int | None = None,
        auto_resume: bool = False,
    ) -> None:
        for name, value in (("every_n_steps", every_n_steps), ("minutes", minutes)):
            if value is not None and not value > 0:
                raise InputError(f"{name}={value}: it must be above 0, or None.")
        self.checkpoints = Checkpoints(Path(dirpath).expanduser().absolute(), newest="latest")
        self.every_n_steps, self.minutes, self.seed = every_n_steps, minutes, seed
        self.auto_resume = auto_resume or bool((trial := CURRENT_TRIAL.get()) and trial.is_resumed)
        self.request = StopRequest()

    @property
    def latest(self) -> str | None:
        """The newest checkpoint that is whole, for `ckpt_path`; None if there is none."""
        return str(path) if (path := self.checkpoints.latest_path()) else None

    def is_due(self, trainer: Trainer, between_epochs: bool) -> bool:
        """Whether to save here, apart from the clock and signals. All ranks must give the same answer."""
        if self.every_n_steps is None:
            return between_epochs and self.minutes is None
        return has_passed(self.every_n_steps, self._saved_step, trainer.global_step)

    def write(self, trainer: Any, checkpoint: Checkpoint) -> None:
        """Write a checkpoint to the folder. It is called on every rank, and the first one writes."""
        if trainer.is_global_zero and not trainer.fast_dev_run:
            self.checkpoints.save(checkpoint)

    def warn(self, problem: str) -> None:
        """Warn, once for each problem, that the run may not resume bit for bit."""
        if problem not in self._warned and self._trainer.is_global_zero:
            warnings.warn(f"This run may not resume bit for bit: {problem}", stacklevel=2)
        self._warned.add(problem)

    def require_loadable(self, checkpoint: Checkpoint) -> None:
        """Warn if the checkpoint holds objects, which `weights_only=True` would refuse to load."""
        if keys := [key for key, value in checkpoint.items() if not is_data(value)]:
            self.warn(f"its checkpoints hold objects, under {', '.join(keys)}. Resume with fit(…, weights_only=False).")

    def setup(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        self._state = RankState(trainer, pl_module)
        self._trainer, self._warned = trainer, set[str]()
        self._resumed: dict[str, Any] | None = None
        self._replay: Replay | None = None
        self._cut_short: Checkpoint | None = None
        self._final: tuple[Checkpoint, set[int]] | None = None
        self._has_loaded = self._is_saved = False
        self._latest_step, self._validation_seconds = 0, math.inf
        self._saves_inside_epochs = False  # the Tuner runs the loop without the callbacks' hooks
        self._seed = torch.initial_seed() if self.seed is None else self.seed
        if stage != "fit":
            return
        if self.auto_resume and not trainer.fast_dev_run and (latest := self.latest):
            internals.resume_from(trainer, latest)
        # It must save before, and restore after, whatever the other callbacks do at the same point.
        trainer.callbacks = [self, *(other for other in trainer.callbacks if other is not self)]
        train, val = self._state.train.standing_in_for, self._state.val.standing_in_for
        internals.reroute(trainer, internals.Route(self._before_loading, train, self._training_pass), training=True)
        internals.reroute(trainer, internals.Route(self._before_loading, val, self._validation_pass), training=False)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: Checkpoint) -> None:
        self._has_loaded, ranks = True, checkpoint.get(STATE_KEY, [])
        if trainer.state.fn != "fit" or not (ranks or checkpoint.get("global_step")):
            return
        if not ranks:
            self.warn("ExactResume did not write the checkpoint that it starts from.")
            return
        if len(ranks) != trainer.world_size:
            self.warn(f"it was saved by {len(ranks)} ranks, and now has {trainer.world_size}.")
        self._resumed = ranks[trainer.global_rank % len(ranks)] | {"loops": checkpoint["loops"]}
        self._resumed["averaged"] = checkpoint["state_dict"] if "averaging_state" in checkpoint else {}
        self._seed = self._resumed["seed"]
        trainer.should_stop = self._resumed.get("stop") == _length(trainer)
        if self._resumed.get("validates"):
            internals.validate_first(trainer, self._take_up_validation)

    def on_fit_start(self, trainer: Any, pl_module: LightningModule) -> None:
        self._state.module = ModuleState(pl_module)
        if not self._has_loaded and trainer.global_step == 0 and not trainer.fast_dev_run and self.latest:
            raise InputError(
                f"{self.checkpoints.folder} holds checkpoints, which a new run would replace.\n"
                "To carry that run on, pass ckpt_path=resume.latest or set auto_resume. Or choose another folder."
            )

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.defer_signals()

    def on_train_start(self, trainer: Any, pl_module: LightningModule) -> None:
        self.defer_signals()
        self._saved_step = self._latest_step = trainer.global_step
        self._saved_at = time.monotonic()
        internals.call_before_validations(trainer, self._before_validation)
        self._first_batch = internals.batches_done(trainer, in_all=True)
        self._digest = limits.data_digest(trainer, self._state.train.originals)
        self._saves_inside_epochs = not limits.fetches_inside_step(trainer)
        for problem in limits.obstacles(trainer, self._state.train.originals + self._state.val.originals):
            self.warn(problem)
        if trainer.is_global_zero:
            remove_partial_files(self.checkpoints.folder)
        if self._resumed:
            is_same_data = self._resumed.get("digest") in (None, self._digest)
            if not is_same_data and not trainer.reload_dataloaders_every_n_epochs:
                self.warn("the training data has another length, or was split differently. Is the split seeded?")
            self._state.is_inside_epoch = internals.start_epoch_anew(trainer, self._resumed["loops"])
            self._replay = Replay(trainer)
        elif not self._has_loaded and trainer.global_step == 0:
            self._try_a_checkpoint(trainer)
        streams.reseed_all(self._seed, "start", device=pl_module.device)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._cut_short = None
        if self._replay and self._state.is_inside_epoch:
            self._replay.mute_loggers()
        elif self._replay:
            self._put_back(trainer)
        elif internals.batches_done(trainer, in_all=True) > self._first_batch:
            self.between_batches(trainer, between_epochs=True)
        streams.reseed_all(self._seed, "epoch", trainer.current_epoch, device=pl_module.device)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validation_began = time.monotonic()

    def on_validation_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if trainer.state.fn == "fit":
            self._leave_validation_if_asked(trainer, has_batch=True)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        while trainer.state.fn == "fit" and self._leave_validation_if_asked(trainer, has_batch=False):
            pass  # another rank has more batches
        if not trainer.sanity_checking:
            self._validation_seconds = time.monotonic() - self._validation_began

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning ends an epoch that a limit has cut short. A run that is extended must go on inside it."""
        is_over = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        can_save = self._state.is_inside_epoch and self._saves_inside_epochs
        if is_over and can_save and not internals.epoch_is_complete(trainer):
            self._cut_short = self.checkpoint(trainer, "processed")
        self._state.is_inside_epoch = False

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        checkpoint, self._cut_short = self._cut_short or self.checkpoint(trainer), None
        stopped_early = any(getattr(callback, "stopping_reason_message", None) for callback in trainer.callbacks)  # type: ignore[attr-defined]
        for state in checkpoint[STATE_KEY]:
            state["stop"] = _length(trainer) if stopped_early else None
        if not is_sharded(trainer):
            self._final = checkpoint, {digest(checkpoint["state_dict"]), digest(pl_module.state_dict())}
        self._save(trainer, checkpoint, agreed(trainer, self.request.signal_number, False)[0])

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Other `on_train_end` hooks may have changed the weights, as stochastic weight averaging does."""
        final, self._final = self._final, None
        if final and trainer.strategy.broadcast(digest(weights := pl_module.state_dict()) not in final[1]):
            self._save(trainer, final[0] | {"state_dict": weights}, 0)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.state.fn == "fit" and hasattr(self, "_trainer"):
            if self._replay:
                self._replay.unmute_loggers()
            elif self._resumed and "module" in self._resumed:  # no step was left to take
                self._state.module.restore(self._resumed["module"])
                if averaged := self._resumed["averaged"]:  # which WeightAveraging puts in as training ends
                    pl_module.load_state_dict(averaged)
            for loaders in (self._state.train, self._state.val):
                loaders.close()
                internals.reroute(trainer, None, training=loaders is self._state.train)
            internals.call_before_validations(trainer, None)
            streams.reseed_all(self._seed, "end", device=pl_module.device)  # for a test that follows

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def defer_signals(self) -> None:
        """Have stop signals wait until the run can save.

        Lightning has set handlers of its own by now, which would exit with 0 and save nothing. When it is done, it puts
        back every handler that it found.
        """
        self.request.listen()

    def between_batches(self, trainer: Trainer, between_epochs: bool) -> None:
        """Save if a checkpoint is due, and stop if a signal has come.

        It is called when a batch is wholly over, with its logging, validation and schedulers, and before the next.
        """
        is_late = self.minutes is not None and time.monotonic() - self._saved_at >= 60 * self.minutes
        may_pause = between_epochs or not is_accumulating(trainer)
        signal_number, is_late = agreed(trainer, self.request.signal_number, is_late) if may_pause else (0, False)
        if self.is_due(trainer, between_epochs) or is_late or signal_number:
            self._save(trainer, self.checkpoint(trainer, "ready" if between_epochs else None), signal_number)

    def checkpoint(
        self, trainer: Trainer, epoch_stage: str | None = None, before_validation: bool = False
    ) -> Checkpoint:
        """Make Lightning's checkpoint, and add for each rank all that it lacks. Every rank must call this.

        Args:
            trainer: the one that is fitting.
            epoch_stage: a stage that Lightning's count of epochs has passed, and a resumed run must pass again.
            before_validation: whether a validation is due, with which a resumed run then begins.
        """
        state = self._state.capture(before_validation) | {
            "seed": self._seed,
            "digest": getattr(self, "_digest", None),
            "validates": before_validation,
            "stop": _length(trainer) if trainer.should_stop else None,
        }
        for name in sorted(self._state.module.unstorable()):
            self.warn(
                f"the module's {name} has changed, and is not made of tensors and plain values. See on_save_checkpoint."
            )
        return as_data(internals.dump_checkpoint(trainer, epoch_stage)) | {STATE_KEY: from_all_ranks(trainer, state)}

    def _save(self, trainer: Trainer, checkpoint: Checkpoint, signal_number: int, counts: bool = True) -> None:
        self.write(trainer, checkpoint)
        self._latest_step, self._saved_at = trainer.global_step, time.monotonic()
        self._saved_step = trainer.global_step if counts else self._saved_step
        self._wait_and_stop(trainer, signal_number)

    def _wait_and_stop(self, trainer: Trainer, signal_number: int) -> None:
        is_watched = trainer.strategy.broadcast(internals.started_other_ranks(trainer))  # it also waits for the write
        if signal_number:
            self.request.signal_number = 0
            self.stop(trainer, signal_number, 0 if is_watched and not trainer.is_global_zero else 128 + signal_number)

    def stop(self, trainer: Trainer, signal_number: int, exit_code: int) -> None:
        """Say which signal has stopped the run, and raise `Stopped` with the exit code."""
        if trainer.is_global_zero:
            name, step = signal.Signals(signal_number).name, self._latest_step
            saved = f", and saved step {step:,} in {self.checkpoints.folder}" if step else " before any step was saved"
            with suppress(OSError):  # SIGHUP says that the terminal has gone
                print(f"\nStopped by {name}{saved}.", file=sys.stderr)
        raise Stopped(exit_code)

    def _before_validation(self) -> None:
        """A validation may take long, so the steps before it are saved, unless they and the last one were quick."""
        trainer, at_stake = self._trainer, time.monotonic() - self._saved_at + self._validation_seconds
        signal_number, is_much = agreed(trainer, self.request.signal_number, at_stake >= QUICK_SECONDS)
        can_save = self._saves_inside_epochs and not (is_sharded(trainer) and is_accumulating(trainer))
        self._is_saved = can_save and bool(signal_number or is_much)
        if self._is_saved:
            self._save(trainer, self.checkpoint(trainer, before_validation=True), signal_number, counts=False)
        self._reseed_for_validation()

    def _reseed_for_validation(self) -> None:
        key = (self._seed, "validation", internals.batches_done(self._trainer, in_all=True))
        streams.reseed_all(*key, device=self._trainer.lightning_module.device)

    def _take_up_validation(self) -> None:
        next(self._pass)
        self._first_batch -= 1  # its batch ends only now, and if that ends the epoch, the next one's start must see it
        self._is_saved = True
        self._reseed_for_validation()

    def _leave_validation_if_asked(self, trainer: Trainer, has_batch: bool) -> bool:
        """Stop here on a signal, or return whether any rank has a batch.

        A quick validation is finished first, so that the steps before it get saved.
        """
        may_leave = trainer.sanity_checking or self._is_saved
        may_leave |= self._saves_inside_epochs and time.monotonic() - self._validation_began >= QUICK_SECONDS
        signal_number, is_on = agreed(trainer, self.request.signal_number * may_leave, has_batch)
        if signal_number and is_on:
            self._wait_and_stop(trainer, signal_number)
        return is_on

    def _before_loading(self) -> None:
        epoch = self._trainer.current_epoch if self._trainer.reload_dataloaders_every_n_epochs else 0
        streams.reseed_all(self._seed, "loaders", epoch)

    def _training_pass(self, fetch: Callable[[], Any]) -> Iterator[Any]:
        self._pass = self._training_batches(fetch)
        return self._pass

    def _training_batches(self, fetch: Callable[[], Any]) -> Iterator[Any]:
        """It begins when Lightning asks for the epoch's first batch, after every hook of the epoch's start."""
        trainer, validates = self._trainer, self._resumed and self._resumed.get("validates")
        if self._resumed:
            self._put_back(trainer)
        self._state.enter_epoch()
        batches: Iterator[Any] = iter(())
        if not (validates and internals.epoch_is_complete(trainer)):
            batches = passes.training_batches(trainer, self._state.train, fetch, self._seed)
        if validates:
            yield None  # to `_take_up_validation`, in place of the batch that was over when the checkpoint was saved
            self.between_batches(trainer, between_epochs=False)
        for batch in batches:
            yield batch
            if self._saves_inside_epochs:
                self.between_batches(trainer, between_epochs=False)

    def _validation_pass(self, fetch: Callable[[], Any]) -> Iterator[Any]:
        return passes.validation_batches(self._trainer, self._state.val, fetch, self._seed)

    def _put_back(self, trainer: Trainer) -> None:
        """The hooks that start a run and an epoch have run again, so what they derive is there. The rest is undone."""
        assert self._resumed and self._replay
        self._replay.undo()
        state, self._resumed, self._replay = self._resumed, None, None
        internals.return_to_batch(trainer, state["loops"])
        self._state.restore(state)

    def _try_a_checkpoint(self, trainer: Trainer) -> None:
        checkpoint = {}
        with suppress(AttributeError, KeyError):  # a hook may count on a step having been taken
            checkpoint = as_data(internals.dump_checkpoint(trainer))
        self.require_loadable(checkpoint)


def _length(trainer: Trainer) -> list[int | None]:
    """The run's limits. A run that has stopped early stays stopped until they change."""
    return [trainer.max_steps, trainer.max_epochs]
