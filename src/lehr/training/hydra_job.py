"""The surroundings that code written for `@hydra.main` counts on: its folder, `HydraConfig`, variables and logging."""

import logging
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from pathlib import Path

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from omegaconf import OmegaConf

from lehr import console
from lehr.config import Catalog, Config
from lehr.config.placeholders import filled
from lehr.errors import InputError
from lehr.files.atomic import reporting_write_errors, write_output
from lehr.storage.folder import RunFolder
from lehr.training.plan import check
from lehr.values import escaped

log = logging.getLogger(__name__)


@contextmanager
def as_hydra_job(config: Config, catalog: Catalog) -> Iterator[None]:
    """Set up what the config's `hydra` section asks for, if it has one, and put everything back afterwards."""
    if not (settings := config.get("hydra")):
        with catalog.environment():
            yield
        return
    folder, job, verbose = Path(config["run_dir"]).absolute(), settings["job"], settings["verbose"]
    for name in job["env_set"]:
        if not catalog.knows_variable(name):
            raise InputError(
                f"hydra.job.env_set.{name}: a stored config may not set the environment by itself.\n"
                "If the run is yours, repeat the command that started it, or add its --config-dir."
            )
    runtime = {"output_dir": str(folder), "cwd": str(Path.cwd()), "choices": settings["choices"]}
    node = OmegaConf.merge(
        OmegaConf.structured(HydraConf), escaped({"job": job, "run": {"dir": str(folder)}, "runtime": runtime})
    )
    names = [""] if verbose is True else [verbose] if isinstance(verbose, str) else verbose or []
    outer = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(OmegaConf.create({"hydra": node}))
    try:
        with (
            catalog.environment(),
            env_override(filled(job["env_set"], catalog, folder, "hydra.job.env_set")),
            console.adopting_messages({"": settings["log_level"] or "WARNING"} | dict.fromkeys(names, logging.DEBUG)),
            chdir(folder) if job["chdir"] and folder.is_dir() else nullcontext(),
        ):
            yield
    finally:
        HydraConfig.instance().cfg = outer


@contextmanager
def starting_as_hydra_job(config: Config, catalog: Catalog) -> Iterator[None]:
    """`as_hydra_job`, after making the job's folder, as Hydra does, since constructors may write to it.

    The folder goes again if the input is refused.
    """
    if not (settings := config.get("hydra")):
        with as_hydra_job(config, catalog):
            yield
        return
    with as_hydra_job(config, catalog):
        check(config, catalog)
    folder = RunFolder(config["run_dir"])
    folder.refuse_if_foreign()
    made = [path for path in (folder.path, *folder.path.parents) if not path.exists()]
    with reporting_write_errors(folder.path):
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.lock_path.touch()  # which marks it as a run's
    if settings["unread"]:
        log.warning("Lehr does not act on %s.", ", ".join(settings["unread"]))
    files = {folder.path / name: text for name, text in settings.get("files", {}).items() if not folder.holds_run}
    try:
        for path, text in files.items():
            write_output(path, text)
        with as_hydra_job(config, catalog):
            yield
    except InputError:
        if made and not folder.holds_run and not folder.is_in_use():
            with suppress(OSError):
                for path in (folder.lock_path, *files):
                    path.unlink(missing_ok=True)
                for path in (*{path.parent for path in files}, *made):
                    path.rmdir()
        raise
