"""A new run from a stored config, which may do no more than it may in a resume."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from lehr.config import Catalog, Config, amend
from lehr.config.overrides import Override
from lehr.core.data import SPLITS
from lehr.errors import InputError, TwoReadings
from lehr.storage import comparing
from lehr.storage.folder import RunFolder, fresh_path
from lehr.training import objects, parents, provenance
from lehr.training.assembly import Assembly
from lehr.training.lifecycle import Outcome, refuse_places_to_write, train
from lehr.values import RUN, flatten, is_under, spelled, with_place_named, with_value

log = logging.getLogger(__name__)


def rerun(folder: RunFolder, arguments: Sequence[str], catalog: Catalog) -> Outcome | None:
    stored, record = folder.read_own_config(), folder.read_record()
    if record["command"] == objects.COMMAND:
        raise InputError(f"{folder.path} was made from objects. Call lehr.fit with them again.")
    if record["command"][:2] == ["lehr", "average"]:
        raise InputError(
            f"{folder.path} is an average of other runs. Repeat: {shlex.join(map(str, record['command']))}"
        )
    refuse_places_to_write(folder, stored, catalog)
    folder = RunFolder(folder.path.absolute()) if "hydra" in stored else folder  # it may change the working directory
    typed = [argument.replace("hydra.run.dir=", "run_dir=", 1) for argument in arguments]
    keys = [Override.parse(argument).key for argument in typed]
    for key in (key for key in keys if key.startswith(("hydra", "sweep", "launcher"))):
        raise InputError(f"{key} has no part in `lehr rerun`, which makes one run.")
    for override in (each for each in map(Override.parse, typed) if each.sweep and not each.key.startswith("logger.")):
        raise InputError(f"{override.key}={override.raw} asks for several runs. Rerun once for each value.")
    config = _with_open_lengths(_with_own_sources(_detached(stored, folder), folder, keys))
    config = _placed(amend(config, typed, catalog), folder)
    if record.get("changes"):
        log.warning("%s was extended. This run has its final config from the start, so it may differ.", folder.path)
    command = ["lehr", "rerun", str(folder.path), *arguments, *catalog.as_arguments()]
    while True:
        try:
            outcome = train(config, catalog, command, on_assembled=partial(_announce, folder))
            break
        except TwoReadings as error:  # a run from before these were refused gets the reading that it had
            if "reading" in record or (amended := amend(config, [error.former], catalog)) == config:
                raise
            log.warning("%s can be read in more than one way. That run had %s.", error.what, error.former)
            config = amended
        except InputError as error:
            path = flatten(config).get("data.path")
            if isinstance(path, str) and "data.path" not in keys and path in str(error) and not Path(path).exists():
                raise InputError(f"{error}\nIf the data lies elsewhere on this machine, add data.path=.") from error
            raise
    if outcome and record["status"] == "finished":
        _compare_results(folder, outcome.folder)
    return outcome


def _detached(stored: Config, folder: RunFolder) -> Config:
    """The config without what ties it to the old run's folder, its sweep, or its run on W&B."""
    config: Config = stored | {"run_dir": None}
    if "hydra" in config:  # a stored config may not name files to write
        config["hydra"] = config["hydra"] | {"files": {}}
    places = [str(folder.path.absolute()), str(stored["run_dir"])]
    for key, value in flatten({name: stored.get(name) or {} for name in ("callbacks", "logger", "trainer")}).items():
        section, _, name = key.rpartition(".")
        is_wandb = str(flatten(stored).get(f"{section}._target_")).endswith(("WandbLogger", "WandbTracker"))
        if is_wandb and name == "shared_folder" and value:
            config = with_value(with_value(config, key, False), f"{section}.group", None)
        elif is_wandb and name in ("id", "version", "name"):
            config = with_value(config, key, None)
        elif isinstance(value, str) and name.endswith(("dir", "path", "filename")):
            named = (with_place_named(value, place, RUN) for place in places if value.startswith(place))
            config = with_value(config, key, next(named, value))
    return config


def _with_own_sources(config: Config, folder: RunFolder, keys: Sequence[str]) -> Config:
    """The config with the run's own copies of its parent and first stage, if the originals have gone or changed."""
    kept = parents.kept_in(folder) if config.get("init_from") and "init_from" not in keys else None
    if kept and not _is_unchanged_parent(Path(config["init_from"]), kept):
        log.info("%s has gone or changed, so the run's own copy of it is used.", config["init_from"])
        config = config | {"init_from": str(folder.path.absolute() / parents.START)}
    if (source := flatten(config).get("model.first_stage")) and "model.first_stage" not in keys:
        for key in (key for key in keys if is_under(key, ["first_stage"])):
            raise InputError(f"{key} would do nothing: the first stage is a trained run. Add model.first_stage=null.")
        if (own := _best_of(folder.first_stage)) and own != _best_of(RunFolder(source)):
            log.info("%s has gone or changed, so the run's own copy of it is used.", source)
            config = with_value(config, "model.first_stage", str(folder.first_stage.path.absolute()))
    return config


def _is_unchanged_parent(path: Path, kept: parents.Parent) -> bool:
    with suppress(InputError):
        return parents.read(path).record["fingerprint"] == kept.record["fingerprint"]
    return False


def _best_of(run: RunFolder) -> tuple[Any, ...] | None:
    with suppress(InputError):
        record = run.read_record()
        return (record["id"], record.get("best_step")) if (run.checkpoints / "best.ckpt").exists() else None
    return None


def _with_open_lengths(config: Config) -> Config:
    """A schedule that was as long as the old run is as long as the new one."""
    flat = flatten(config)
    for key, steps in flat.items():
        stage, is_of_schedule, _ = key.partition("schedules.")
        if is_of_schedule and key.endswith(".total_steps") and steps == flat.get(f"{stage}trainer.max_steps"):
            config = with_value(config, key, None)
    return config


def _placed(config: Config, old: RunFolder) -> Config:
    """The config with its `run_dir`, if it refers to its own folder, which it must know before it is checked."""
    if config["run_dir"] is None and not ("hydra" in config or RUN in str(config)):
        return config
    path = Path(str(config["run_dir"] or fresh_path(str(config.get("name"))))).expanduser()
    if path.resolve().is_relative_to(old.path.resolve()):
        raise InputError(f"run_dir={path}: a rerun needs a folder of its own. To carry a run on, use `lehr resume`.")
    return config | {"run_dir": str(path.absolute() if "hydra" in config else path)}


def _announce(old: RunFolder, assembly: Assembly) -> None:
    """Say how the config, data, code and machine differ from the old run's, before any time is spent on training."""
    stored = old.read_config()
    newer = (
        flatten(assembly.plan.as_config()).keys() - flatten(stored).keys() if "reading" not in old.read_record() else ()
    )
    changed = comparing.of_configs(stored, assembly.plan.as_config())
    lines = [f"{key}={spelled(new)} (was {spelled(was)})" for key, (was, new) in changed.items() if key not in newer]
    log.info("Rerunning %s%s", old.path, ", with:\n  " + "\n  ".join(lines) if lines else ".")
    checks = {"the data": _of_data(old, assembly), **_of_environment(old, assembly)}
    if found := [line for lines in checks.values() for line in lines or ()]:
        log.warning("These differ from %s, so the result may too:\n  %s", old.path, "\n  ".join(found))
    if same := [name for name, lines in checks.items() if lines == []]:
        log.info("The same as then: %s.", ", ".join(same))
    if unknown := [name for name, lines in checks.items() if lines is None]:
        log.info("Lehr cannot compare %s.", " or ".join(unknown))


def _of_data(old: RunFolder, assembly: Assembly) -> list[str] | None:
    """How the data differs. None where the examples cannot be seen, as a plain datamodule's cannot."""
    then = old.read_record()["data"]
    if not (assembly.has_splits and then.get("fingerprint")):
        return None
    if then["fingerprint"] == assembly.fingerprint:
        return []
    sizes = {name: len(getattr(assembly.data.splits, name)) for name in SPLITS}
    counts = [f"; {name} had {then.get(name)} examples and has {n}" for name, n in sizes.items() if n != then.get(name)]
    return [f"data: its fingerprint was {then['fingerprint']} and is {assembly.fingerprint}{''.join(counts)}"]


def _of_environment(old: RunFolder, assembly: Assembly) -> dict[str, list[str] | None]:
    then, now = old.read_record(), provenance.provenance(assembly.plan.trainer)

    def lines(part: str) -> list[str] | None:
        pairs = comparing.of_records(then, now, part).items()
        found = [f"{key}: was {spelled(was)} and is {spelled(new)}" for key, (was, new) in pairs if key != "dirty"]
        return found if then.get(part) else None

    code, theirs = lines("git") or [], comparing.patches(old)
    ours = comparing.by_file(provenance.uncommitted() or b"")
    if theirs is not None and (names := [name for name in theirs | ours if theirs.get(name) != ours.get(name)]):
        place = f"that run's are in {old.diff_path}" if theirs else "that run had none"
        code += [f"the uncommitted changes to {', '.join(names)}: {place}"]
    return {
        "the code": code or ([] if now["git"]["commit"] and theirs is not None else None),
        "the versions": lines("versions"),
        "the hardware": lines("hardware"),
    }


def _compare_results(old: RunFolder, new: RunFolder) -> None:
    then, now = old.read_record(), new.read_record()
    if then["metrics"] and then["metrics"] == now["metrics"]:
        log.info("Every metric is exactly that of %s.", old.path)
    else:
        log.info("To compare: %s", shlex.join(["lehr", "diff", str(old.path), str(new.path)]))
