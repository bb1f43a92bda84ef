"""One of Lehr's own runs as a published model: its best checkpoint, exported into the cache."""

from pathlib import Path

from lehr.core import fingerprint
from lehr.core.rebuilding import TASK_KEY, from_run_folder, rebuild
from lehr.core.streams import apart
from lehr.errors import InputError
from lehr.files.cache import cached_folder, identity
from lehr.storage.checkpoints import Checkpoints
from lehr.storage.folder import RunFolder
from lehr.tasks.text.bert import MaskedLanguageModel

_CACHE_FORMAT = 1


def exported(path: Path) -> Path:
    checkpoints = Checkpoints(RunFolder(path).checkpoints)

    def fill(folder: Path) -> None:
        checkpoint = checkpoints.for_use("best")
        stored = checkpoint.get(TASK_KEY) or from_run_folder(checkpoints.path("best"))
        if "token_counts" not in (stored["info"] or {}):
            raise InputError(f"{path} is not a run of model=bert. To start from another run's weights, use init_from.")
        with apart("weights"):
            task = rebuild(MaskedLanguageModel, stored, {})
        task.load_state_dict(checkpoint["state_dict"])
        task.export(folder)

    files = sorted(checkpoints.folder.glob("*.ckpt"))
    return cached_folder("exports", fingerprint(_CACHE_FORMAT, *map(identity, files)), fill)
