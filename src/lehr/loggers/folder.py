"""A Lightning logger that writes a run's folder, so that `lehr report` can compare runs of any Trainer."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, Literal

from pytorch_lightning import Trainer
from pytorch_lightning.utilities import rank_zero_only

from lehr import credentials
from lehr.core import DataModule, fingerprint
from lehr.errors import InputError, Pruned
from lehr.loggers.base import RunLogger
from lehr.loggers.recorder import Recorder, RecordingLogger, finite, is_number, plain_number
from lehr.storage.folder import RunFolder, new_record, with_test_metrics
from lehr.storage.metrics import read_metrics
from lehr.values import RUN, Config, described


class FolderLogger(RecordingLogger):
    """A Lightning logger that writes a run's folder, so that `lehr report` can compare runs of any Trainer.

    It appends to `metrics.jsonl`. Beside `ExactResume`, a resumed run's log is that of an unbroken one.

    Args:
        path: the run's folder.
        monitor: the metric whose best line gives the run's results, and by which a report ranks it. By default it is
            that of the Trainer's `ModelCheckpoint` or `EarlyStopping`; without either, the last values count.
        mode: whether the lowest or the highest value of `monitor` is best.
    """

    def __init__(self, path: Path | str, monitor: str | None = None, mode: Literal["min", "max"] = "min") -> None:
        if mode not in ("min", "max"):
            raise InputError(f"mode={mode}: it must be min or max.")
        self.folder, self.monitor = RunFolder(Path(path).expanduser().absolute()), {"metric": monitor, "mode": mode}
        self.config: Config = {}
        self.trainer: Trainer | None = None
        self.tested: dict[str, float] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"trainer": None}

    @property
    def save_dir(self) -> str:
        return str(self.folder.path)

    log_dir = save_dir

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Credentials and the folder's own path are left out, so that runs can be shared and pooled."""
        for name in credentials.named_variables():
            credentials.take(name)
        params = credentials.hidden(described(vars(params) if isinstance(params, Namespace) else params))
        self.config |= credentials.replaced(params, {str(self.folder.path): RUN})

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Lightning calls this as each stage begins, and it is a logger's only sight of the Trainer."""
        trainer = self.trainer = model.trainer
        for watcher in (trainer.checkpoint_callback, trainer.early_stopping_callback):
            if not self.monitor["metric"] and getattr(watcher, "monitor", None):
                self.monitor = {"metric": watcher.monitor, "mode": watcher.mode}
        seed = os.environ.get("PL_GLOBAL_SEED")
        self.config = {"name": type(model).__name__, "seed": seed and int(seed)} | self.config
        if trainer.is_global_zero:
            recorder = self._opened()
            if trainer.state.fn == "fit":
                limits = {"trainer": {"max_epochs": trainer.max_epochs, "max_steps": trainer.max_steps}}
                self.config = self.config | limits | self.config
                recorder.update(status="running")
            self.folder.write_config(self.config | {"monitor": self.monitor})

    @rank_zero_only
    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        recorder = self._opened()
        values = {name: plain_number(value) for name, value in metrics.items() if is_number(value)}
        recorder.log(recorder.metrics_log.length if step is None else step, values)
        if self.trainer and self.trainer.testing:
            self.tested |= values

    @rank_zero_only
    def finalize(self, status: str) -> None:
        if (recorder := self.recorder) is None:
            return
        self.folder.write_config(self.config | {"monitor": self.monitor})
        if isinstance(sys.exception(), Pruned):
            recorder.update(status="pruned", step=self.trainer.global_step if self.trainer else 0)
        elif status not in ("success", "finished"):
            recorder.update(status="interrupted" if self.trainer and self.trainer.interrupted else "failed")
        elif self.trainer and self.trainer.state.fn == "test":
            self.tested.pop("epoch", None)
            recorder.update(status="finished", **with_test_metrics(recorder.record, finite(self.tested)))
        else:
            step, metrics = self._best()
            last = self.trainer.global_step if self.trainer else step
            recorder.update(
                status="finished", step=max(last, recorder.record["step"]), best_step=step, metrics=metrics, tested=[]
            )

    def _best(self) -> tuple[int, dict[str, float]]:
        """The step at which the monitored metric was best, and the latest value of each metric then."""
        metric, sign = self.monitor["metric"], 1 if self.monitor["mode"] == "min" else -1
        latest: dict[str, float] = {}
        best: dict[str, float] = {}
        for line in map(finite, read_metrics(self.folder.metrics_path)):
            latest |= line
            if metric in line and (not best or sign * line[metric] < sign * best[metric]):
                best = dict(latest)
        best = best or latest
        return int(best.get("step", 0)), {name: value for name, value in best.items() if name not in ("step", "epoch")}

    def _opened(self) -> Recorder:
        if self.recorder:
            return self.recorder
        folder, trainer = self.folder, self.trainer
        is_new_fit = trainer is not None and trainer.state.fn == "fit" and not trainer.ckpt_path
        record = folder.read_record() if folder.record_path.exists() else {}
        if "command" in record or (folder.config_path.exists() and not record):
            raise InputError(f"{folder.path} holds files that FolderLogger did not write. Choose another folder.")
        if is_new_fit and record.get("status") == "finished":
            raise InputError(f"{folder.path} holds a finished run. Choose another folder, or resume from a checkpoint.")
        if record and not is_new_fit:
            self.config = folder.read_config() | self.config
            stored = self.config.pop("monitor")
            self.monitor = self.monitor if self.monitor["metric"] else stored
        else:
            data = getattr(trainer, "datamodule", None)
            mark = data.splits.fingerprint if isinstance(data, DataModule) else fingerprint(type(data).__name__)
            folder.path.mkdir(parents=True, exist_ok=True)
            folder.write_record(new_record({"fingerprint": mark, "source": data and type(data).__name__}))
            folder.metrics_path.unlink(missing_ok=True)  # of a start that was killed before its first checkpoint
        self.recorder = Recorder(folder, RunLogger())
        return self.recorder
