"""TensorBoard event files, in the run's tensorboard/ folder."""

import importlib.util
import logging
import shlex
from pathlib import Path

import yaml

from lehr.errors import InputError
from lehr.loggers.base import RunLogger
from lehr.storage.folder import RunFolder
from lehr.values import Config

log = logging.getLogger(__name__)


class TensorBoardLogger(RunLogger):
    """`logger=tensorboard`: copies a run's config, metrics and pictures to event files."""

    def __init__(self) -> None:
        if importlib.util.find_spec("tensorboard") is None:
            raise InputError("logger=tensorboard needs TensorBoard: pip install tensorboard")

    def start(self, folder: RunFolder, run_id: str, config: Config) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # What was logged after the checkpoint will be logged again, so TensorBoard is told to forget it.
        step = folder.read_record()["step"]
        self.experiment = SummaryWriter(str(folder.path / "tensorboard"), purge_step=step + 1 if step else None)
        lines = yaml.safe_dump(config, sort_keys=False).splitlines()
        self.experiment.add_text("config", "\n".join(f"    {line}" for line in lines))
        log.info("To watch: tensorboard --logdir %s", shlex.quote(str(folder.path)))

    def log(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.experiment.add_scalar(name, value, step)

    def log_picture(self, step: int, name: str, path: Path) -> None:
        from matplotlib.image import imread

        self.experiment.add_image(f"media/{name}", imread(path)[..., :3], step, dataformats="HWC")

    def finish(self, summary: dict[str, float], exit_code: int) -> None:
        if self.experiment:
            self.experiment.close()
