"""A first stage that another run has trained. The run that builds on it keeps a copy in its first_stage/ folder."""

import logging

from lehr.config import Catalog, Config
from lehr.core import Task
from lehr.errors import InputError
from lehr.files.atomic import write_output
from lehr.storage.checkpoints import Checkpoints, load_info, save_tensors
from lehr.storage.folder import RunFolder
from lehr.storage.identity import Identity
from lehr.training import parents
from lehr.training.assembly import info_of
from lehr.training.folding import as_keys
from lehr.training.plan import Plan, check
from lehr.values import with_value

log = logging.getLogger(__name__)


def named_run(plan: Plan) -> RunFolder | None:
    path = plan.model.arguments.get("first_stage") if plan.first_stage else None
    return RunFolder(path) if path else None


def with_named_first_stage(config: Config, catalog: Catalog) -> Config:
    """The config, with the first stage's model as the run `model.first_stage` has it."""
    if not isinstance(config.get("model"), dict):
        return config
    if config.get("init_from") and config.get("first_stage") and not catalog.holds_model:
        stage = config["model"].get("first_stage") or _of_parent(config, catalog)
        config = with_value(config, "model.first_stage", stage)
    if not config["model"].get("first_stage"):
        return config
    plan = check(config, catalog)
    if (source := named_run(plan)) is None or (wanted := plan.model.cls.first_stage_type) is None:
        return config
    own_copy = RunFolder(plan.run_dir).first_stage if plan.run_dir else None
    theirs = check(
        (own_copy if own_copy and own_copy.holds_run else RunFolder.open(source.path)).read_config(), catalog
    )
    if not issubclass(theirs.model.cls, wanted):
        raise InputError(f"model.first_stage={source.path} is a {theirs.name} run, not a {wanted.__name__} run.")
    return config | {"first_stage": config["first_stage"] | {"model": theirs.model.as_config()}}


def _of_parent(config: Config, catalog: Catalog) -> str | None:
    """The first stage of the run that `init_from` names, since that has learnt in terms of its codes."""
    plan = check(config, catalog)
    if plan.run_dir and (own := RunFolder(plan.run_dir)).holds_run:
        return own.read_config()["model"].get("first_stage")
    if (path := plan.fine_tuning.init_from) is None or not path.exists():
        return None
    if (run := parents.run_of(path)) is None or not run.first_stage.holds_run:
        raise InputError(f"init_from={path} has no first stage. Name the run of one with model.first_stage=RUN.")
    log.info("The first stage is that of %s, whatever the first_stage.* keys say.", run.path)
    return str(run.first_stage.path)


def load_first_stage(task: Task, source: RunFolder, plan: Plan) -> None:
    stage = task.get_submodule("first_stage")
    assert isinstance(stage, Task)
    is_named = source.path == plan.model.arguments.get("first_stage")
    if is_named and any(source.read_config()["data"].get(key) != n for key, n in as_keys(plan.fold).items()):
        log.warning("The first stage in %s is not of this fold, so it may have trained on the fold.", source.path)
    stage.require_fit(info_of(plan, load_info(source)))
    try:
        stage.load_state_dict(Checkpoints(source.checkpoints).for_use("best")["state_dict"])
    except RuntimeError as error:
        raise InputError(f"the first stage in {source.path} does not fit its config or this data.") from error


def copy_run(source: RunFolder, target: RunFolder) -> None:
    best, record = Checkpoints(source.checkpoints).for_use("best"), source.read_record()
    save_tensors(best, Checkpoints(target.checkpoints).path("best"), source.identity())
    save_tensors(load_info(source), target.info_path, Identity(record["id"]))
    if source.metrics_path.exists():
        write_output(target.metrics_path, source.metrics_path.read_bytes())
    target.write_config(source.read_config())
    target.write_record(record)
