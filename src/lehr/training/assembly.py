"""From a config to its objects: the data loaded, the task built, the hardware settled."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from lehr.config import Catalog, Config
from lehr.core import DataModule, Task, streams
from lehr.errors import InputError
from lehr.training import machine
from lehr.training.plan import Plan, check


@dataclass
class Assembly:
    plan: Plan
    data: DataModule
    task: Task
    is_initialised: bool = False
    is_prepared: bool = False

    def initialise(self) -> None:
        """Give the task its starting weights. A run that has a checkpoint never needs them."""
        if not self.is_initialised:
            streams.reseed(self.plan.seed, "initialise")
            self.task.initialise()
            self.is_initialised = True

    def prepare(self) -> None:
        """Let the task derive its examples, once it has its weights."""
        if not self.is_prepared:
            streams.reseed(self.plan.seed, "prepare")
            self.data.splits, self.is_prepared = self.task.prepare(self.data.splits), True


def assemble(config: Config, catalog: Catalog, info: dict[str, Any] | None = None) -> Assembly:
    """With `info`, the fields of a stored run's `Splits.info`, the data is read for that run's model."""
    config = machine.with_launched_ranks(config)
    plan = check(config, catalog)
    settled = {"model": plan.model.cls.settle(plan.model.arguments), "data": plan.data.cls.settle(plan.data.arguments)}
    if any(settled.values()):
        config = config | {key: config[key] | values for key, values in settled.items()}
        plan = check(config, catalog)
    machine.set_up(plan.trainer)
    data = plan.data.build()
    data.seed = plan.seed
    data.splits = data.load() if info is None else data.load_for(info_of(plan, info))
    for name in ("train", "val", "test") if info is None else ():
        if len(getattr(data.splits, name)) == 0:
            raise InputError(f"the data's {name} split is empty.")
    if plan.trainer.max_epochs is not None:
        batches = plan.trainer.max_epochs * data.training_order(world_size=plan.trainer.world_size).batches_per_epoch
        steps = math.ceil(batches / plan.trainer.accumulate_grad_batches)
        plan = check(config | {"trainer": config["trainer"] | {"max_steps": steps}}, catalog)
    task = build_task(plan, data.splits.info)
    if task.sparse_gradients:
        task.optimizer_recipe.build_sparse([torch.nn.Parameter(torch.zeros(1))])  # to be refused now, if at all
        for name, callback in plan.callbacks.items():
            if getattr(callback.cls, "needs_dense_gradients", False):
                raise InputError(
                    f"callbacks.{name} needs dense gradients, and these are sparse. Set model.sparse=false."
                )
    return Assembly(plan, data, task)


def info_of(plan: Plan, fields: dict[str, Any]) -> Any:
    """A stored run's `Splits.info`, from the content of its data.pt."""
    try:
        return plan.data.cls.info_type(**fields)
    except TypeError:
        raise InputError(f"the run's data.pt does not describe {plan.data.cls.info_type.__name__} data.") from None


def build_task(plan: Plan, info: Any) -> Task:
    stages = {"first_stage": build_task(plan.first_stage, info)} if plan.first_stage else {}
    streams.reseed(plan.seed, "weights")
    task = plan.model.build(info, **stages)
    task.seed, task.optimizer_recipe = plan.seed, plan.optimizer.build()
    return task
