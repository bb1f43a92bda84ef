"""What a `Task` was made from, as plain values, so that its checkpoint alone can make it again."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lehr.core.optimizers import OptimizerRecipe
from lehr.errors import InputError
from lehr.storage.checkpoints import is_data, load_info
from lehr.storage.folder import RunFolder

if TYPE_CHECKING:
    from lehr.core.task import Task

TASK_KEY = "lehr_task"


class RemembersArguments:
    """`constructor_arguments` holds what an instance was given, by name and in order."""

    constructor_arguments: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        vars(instance)["constructor_arguments"] = dict(zip(names, args, strict=False)) | kwargs
        return instance


def name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def blueprint(task: "Task") -> dict[str, Any]:
    """What `rebuild` needs. An argument that is not plain data is left out, and must be given again."""
    arguments, info = dict(task.constructor_arguments), None
    if task.info_type is not None:
        info = vars(arguments.pop(_info_argument(type(task))))
    paths = {name: str(value) for name, value in arguments.items() if isinstance(value, Path)}
    settings = vars(task.optimizer_recipe)
    return {
        "info": info,
        "arguments": {name: value for name, value in arguments.items() if is_data(value)},
        "paths": paths,
        "first_stage": blueprint(arguments["first_stage"]) if task.first_stage_type else None,
        "class": name_of(type(task)),
        "optimizer": (name_of(type(task.optimizer_recipe)), settings if is_data(settings) else None),
        "attributes": {name: getattr(task, name) for name in ("seed", *task.schedulable)},
    }


def from_run_folder(checkpoint_path: Path) -> dict[str, Any]:
    """The blueprint of a checkpoint that has none, from the files of its run."""
    folder = RunFolder.open(checkpoint_path.absolute().parents[1])
    whole, info = folder.read_config(), load_info(folder)

    def of(config: dict[str, Any]) -> dict[str, Any]:
        model, optimizer = dict(config["model"]), dict(config["optimizer"])
        return {
            "info": info,
            "class": model.pop("_target_"),
            "arguments": model,
            "paths": {},
            "first_stage": of(config["first_stage"]) if config.get("first_stage") else None,
            "optimizer": (optimizer.pop("_target_"), optimizer),
            "attributes": {"seed": whole["seed"]},
        }

    return of(whole)


def rebuild(cls: "type[Task]", stored: dict[str, Any], replaced: dict[str, Any]) -> "Task":
    arguments = stored["arguments"] | {name: Path(value) for name, value in stored["paths"].items()}
    if cls.info_type is not None:
        try:
            arguments[_info_argument(cls)] = cls.info_type(**stored["info"])
        except TypeError:
            raise InputError(f"this checkpoint is of {stored['class']}, not of {cls.__name__}.") from None
    if cls.first_stage_type is not None and (stage := stored["first_stage"]):
        arguments["first_stage"] = rebuild(
            _known(cls.first_stage_type, stage["class"]) or cls.first_stage_type, stage, {}
        )
    task = cls(**arguments | replaced)
    vars(task).update({name: value for name, value in stored["attributes"].items() if name not in replaced})
    if stored["optimizer"][1] and (recipe := _known(OptimizerRecipe, stored["optimizer"][0])):
        task.optimizer_recipe = recipe(**stored["optimizer"][1])
    return task


def _known(base: type, name: str) -> Any:
    """A checkpoint is data: it may choose among the subclasses that exist already, and imports nothing."""
    below: list[type] = base.__subclasses__()
    return base if name_of(base) == name else next(filter(None, (_known(each, name) for each in below)), None)


def _info_argument(cls: type) -> str:
    return list(inspect.signature(cls.__init__).parameters)[1]  # type: ignore[misc]
