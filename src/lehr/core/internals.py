"""All that Lehr knows of Lightning's private parts. tests/core/test_internals.py checks each."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

MODULES_OWN = frozenset(vars(LightningModule())) - {"training"} | {"_hparams_initial", "forward"}
"""The attributes that Lightning gives a module. Under DDP it swaps `forward` at every step."""
WRAPPED_SAMPLER = "_sampler"
"""Where the wrapper that shares a user's sampler among ranks holds it."""

_OF_EVERY_STEP = (
    *("on_train_batch_start", "on_before_zero_grad", "on_before_backward"),
    *("on_after_backward", "on_before_optimizer_step", "on_train_batch_end"),
)
_LOGGED = ("_callback_metrics", "_logged_metrics", "_progress_bar_metrics", "_current_fx", "_first_loop_iter")
_RUNNING = ("value", "cumulated_batch_size", "has_reset", "_forward_cache", "_computed", "_update_count")


def lightning_of(value: object, submodule: str = "") -> Any:
    """`pytorch_lightning` or `lightning.pytorch`: the one that this object or class is built on."""
    bases = (value if isinstance(value, type) else type(value)).__mro__
    is_unified = any(base.__module__.startswith("lightning.pytorch.") for base in bases)
    return importlib.import_module(("lightning.pytorch" if is_unified else "pytorch_lightning") + submodule)


def trainer_of(module: LightningModule) -> Trainer | None:
    """The module's Trainer, or None. The public property would raise."""
    return module._trainer


def batches_done(trainer: Trainer, in_all: bool = False) -> int:
    """Training batches since the epoch began, or since the run did."""
    progress = trainer.fit_loop.epoch_loop.batch_progress
    return (progress.total if in_all else progress.current).completed


def epoch_is_complete(trainer: Trainer) -> bool:
    return trainer.fit_loop.epoch_loop._num_ready_batches_reached()


def has_optimizer(trainer: Trainer) -> bool:
    """Whether the module has a real optimizer. Lightning gives one without it a stand-in."""
    stand_in = lightning_of(trainer, ".core.optimizer")._MockOptimizer
    return not any(isinstance(optimizer, stand_in) for optimizer in trainer.optimizers)


def count_batch_as_step(trainer: Trainer) -> None:
    """Count the ending batch as a step, for a module without an optimizer, which would never reach `max_steps`."""
    if trainer.global_step <= batches_done(trainer, in_all=True):
        progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        progress.increment_ready()
        progress.increment_completed()


def log_now(trainer: Trainer, values: dict[str, float]) -> None:
    """Write to the loggers at Lightning's own step, without the cost of `self.log`."""
    for logger in trainer.loggers:
        logger.log_metrics(values, trainer.fit_loop.epoch_loop._batches_that_stepped)


def skip_idle_hooks(callback: Callback) -> None:
    """Set a callback's unused hooks to None, which Lightning passes over. An empty one costs microseconds a step."""
    for hook in _OF_EVERY_STEP:
        if getattr(type(callback), hook) is getattr(Callback, hook):
            setattr(callback, hook, None)


def take_place(trainer: Trainer, loops: dict[str, Any]) -> None:
    """Put the Trainer at a checkpoint's step and epoch, so that a test's figures are logged there."""
    fit_loop = loops["fit_loop"]
    trainer.fit_loop.epoch_loop._batches_that_stepped = fit_loop["epoch_loop.state_dict"]["_batches_that_stepped"]
    trainer.fit_loop.epoch_progress.load_state_dict(fit_loop["epoch_progress"])


def set_logged_hyperparameters(owner: Any, values: dict[str, Any]) -> None:
    """What Lightning hands to the loggers for a module or a datamodule. Its own `hparams` stay as they are."""
    owner._hparams_initial = values


def resume_from(trainer: Trainer, path: str) -> None:
    """In a callback's `setup`, act as if `fit` had been given this `ckpt_path`. One that it was given wins."""
    connector = trainer._checkpoint_connector

    def resume_start(given: Any = None, **options: Any) -> None:
        del connector.resume_start
        connector.resume_start(given or path, **options)

    connector.resume_start = resume_start  # type: ignore[method-assign, assignment]


def started_other_ranks(trainer: Trainer) -> bool:
    """Whether this process launched the other ranks. Lightning then kills it as soon as one of them fails."""
    return bool(getattr(trainer.strategy.launcher, "procs", None))


def dump_checkpoint(trainer: Trainer, epoch_stage: str | None = None) -> dict[str, Any]:
    """What `Trainer.save_checkpoint` would write, less the last stage that the epoch's counter has passed."""
    of_strategy = vars(trainer.strategy)
    usual = {key: of_strategy[key] for key in of_strategy.keys() & {"_state_dict_type"}}
    of_strategy |= dict.fromkeys(usual, "full")  # FSDP gathers the weights, so that one file holds them
    try:
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
    finally:
        of_strategy |= usual
    loop = checkpoint["loops"]["fit_loop"]
    loop["state_dict"].pop("combined_loader", None)  # the loaders are put back as they were when the epoch began
    for counter in loop["epoch_progress"].values() if epoch_stage else ():
        counter[epoch_stage] -= 1
    return checkpoint


def around_strategy_setup(trainer: Any, context: AbstractContextManager[None]) -> None:
    """Run the strategy's next `setup` inside `context`.

    By then the module has all its layers, and no wrapper or optimizer yet. No hook lies in between.
    """
    strategy, inner = trainer.strategy, trainer.strategy.setup

    def setup(trainer: Trainer) -> None:
        vars(strategy).pop("setup", None)
        with context:
            inner(trainer)

    strategy.setup = setup


def shard_on_the_cpu(strategy: Any) -> None:
    """Make an FSDP strategy work on the CPU.

    Lightning's names a device by its number, and gathers by moving to the CPU, which there copies nothing.
    """
    from torch.distributed import fsdp

    wrapper, kind = fsdp.FullyShardedDataParallel, fsdp.StateDictType.FULL_STATE_DICT
    whole = kind, fsdp.FullStateDictConfig(offload_to_cpu=False), fsdp.FullOptimStateDictConfig(offload_to_cpu=False)

    class OnTheCpu(type(strategy)):  # type: ignore[misc]
        kwargs: dict[str, Any]

        def _setup_model(self, model: Any) -> Any:
            chosen = {"mixed_precision": self.mixed_precision_config, "sharding_strategy": self.sharding_strategy}
            model = wrapper(model, device_id=self.root_device, **chosen, **self.kwargs)
            self.kwargs = {key: value for key, value in self.kwargs.items() if key != "auto_wrap_policy"}
            return super()._setup_model(model)

        def lightning_module_state_dict(self) -> dict[str, Any]:
            with wrapper.state_dict_type(self.model, *whole):
                return self.model.state_dict()

        def optimizer_state(self, optimizer: Any) -> dict[str, Any]:
            with wrapper.state_dict_type(self.model, *whole):
                state = wrapper.optim_state_dict(self.model, optimizer)
            return wrapper.rekey_optim_state_dict(state, fsdp.OptimStateKeyType.PARAM_ID, self.model)

    strategy.__class__ = OnTheCpu


def placed(loops: dict[str, Any], step: int, batches: int, epoch_length: int) -> dict[str, Any]:
    """A checkpoint's loop counters, set to just after `batches` batches and `step` optimizer steps."""
    loops, (epoch, done) = deepcopy(loops), divmod(batches, epoch_length)
    loop = loops["fit_loop"]
    for part, count in (("total", batches), ("current", done)):
        loop["epoch_loop.batch_progress"][part] = dict.fromkeys(("ready", "started", "processed", "completed"), count)
        begun = epoch + (done > 0)
        loop["epoch_progress"][part] = {"ready": begun, "started": begun, "processed": epoch, "completed": epoch}
    loop["epoch_loop.batch_progress"]["is_last_batch"] = False
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = step
    return loops


def start_epoch_anew(trainer: Trainer, loops: dict[str, Any]) -> bool:
    """Have Lightning begin the checkpoint's epoch like any other, since its own ways of restarting lose steps.

    It returns whether the checkpoint lies inside that epoch.
    """
    progress = trainer.fit_loop.epoch_progress
    progress.load_state_dict(loops["fit_loop"]["epoch_progress"])
    is_inside = vars(progress.current)["started"] > progress.current.completed
    progress.total.reset_on_restart()
    progress.current.reset_on_restart()
    return_to_batch(trainer, loops)
    trainer.fit_loop.on_iteration_done()
    return is_inside


def return_to_batch(trainer: Trainer, loops: dict[str, Any]) -> None:
    loop = trainer.fit_loop.epoch_loop
    loop.load_state_dict(loops["fit_loop"], "epoch_loop.")
    for part in (loop, loop.val_loop, loop.automatic_optimization, loop.manual_optimization):
        part.on_iteration_done()
    if fetcher := trainer.fit_loop._data_fetcher:
        fetcher.fetched = batches_done(trainer)


def call_before_validations(trainer: Trainer, call: Callable[[], None] | None) -> None:
    """Call `call` when a batch is over and a validation is due; with None, stop doing so.

    Every public hook comes after the module is changed for the validation.
    """
    loop: Any = trainer.fit_loop.epoch_loop

    def is_due(fetcher: Any) -> bool:
        assert call is not None
        if (due := type(loop)._should_check_val_fx(loop, fetcher)) and not loop.restarting:
            call()
        return due

    vars(loop).pop("_should_check_val_fx", None)
    if call:
        loop._should_check_val_fx = is_due


def validate_first(trainer: Trainer, prepare: Callable[[], None]) -> None:
    """Have the loops, even if they have reached a limit, call `prepare` in place of their next batch, and validate."""
    loops: list[Any] = [trainer.fit_loop, trainer.fit_loop.epoch_loop]
    outer, inner = map(type, loops)

    class Entered(outer):  # type: ignore[misc, valid-type]
        done = False

    class WithoutBatch(inner):  # type: ignore[misc, valid-type]
        done = False

        def advance(self, data_fetcher: Any) -> None:
            loops[0].__class__, loops[1].__class__ = outer, inner
            prepare()
            usual = loops[1]._should_check_val_fx

            def once(fetcher: Any) -> bool:
                loops[1]._should_check_val_fx = usual
                return trainer.enable_validation

            loops[1]._should_check_val_fx = once

    loops[0].__class__, loops[1].__class__ = Entered, WithoutBatch


def logging_state(trainer: Trainer) -> dict[str, Any]:
    """What `self.log` has gathered and no checkpoint holds: the latest values, and the sums of `on_epoch`."""
    loop, results = trainer.fit_loop.epoch_loop, {}
    for key, result in loop._results.items():
        meta = {field.name: getattr(result.meta, field.name) for field in fields(result.meta)}
        sync = meta.pop("_sync")
        results[key] = {
            "meta": meta | {"reduce_fx": result.meta.reduce_fx.__name__},
            "sync": {"_should": sync.should, "rank_zero_only": sync.rank_zero_only},
            "running": {name: getattr(result, name, None) for name in _RUNNING[not result.is_tensor :]},
        }
    latest = {name: getattr(trainer._logger_connector, name) for name in _LOGGED}
    validated = dict(loop.val_loop._seen_batches_per_dataloader)
    return {
        "results": results,
        "latest": latest,
        "validated": validated,
        "since": loop.val_loop._last_val_dl_reload_epoch,
    }


def restore_logging(trainer: Trainer, state: dict[str, Any]) -> None:
    classes, loop = lightning_of(trainer, ".trainer.connectors.logger_connector.result"), trainer.fit_loop.epoch_loop
    loop._results.clear()
    for key, stored in state["results"].items():
        meta = classes._Metadata(**stored["meta"])
        meta.sync = classes._Sync(trainer.strategy.reduce, **stored["sync"])
        result = loop._results[key] = classes._ResultMetric(meta, isinstance(stored["running"].get("value"), Tensor))
        vars(result).update(stored["running"])
        if not result.is_tensor:
            result.value = trainer.lightning_module.get_submodule(meta.metric_attribute)
    vars(trainer._logger_connector).update(state["latest"])
    if state["validated"]:
        trainer.validating = True
        loop.val_loop.setup_data()  # which would start the count again later
        trainer.training = True
        loop.val_loop._seen_batches_per_dataloader.update(state["validated"])
        loop.val_loop._last_val_dl_reload_epoch = state["since"]


@dataclass
class Route:
    """Another way through a loop's loaders.

    Attributes:
        before_loading: called before the user's `train_dataloader` or `val_dataloader`.
        stand_ins: for the loaders, once Lightning has given them its samplers, what to iterate in their place.
        batches: for a function that gives the stand-ins' next batch, the batches to hand to the loop.
    """

    before_loading: Callable[[], None]
    stand_ins: Callable[[list[Any]], list[Any]]
    batches: Callable[[Callable[[], Any]], Iterator[Any]]


def reroute(trainer: Trainer, route: Route | None, training: bool) -> None:
    """Send a loop's batches by this route, or with None by the usual one. The Trainer keeps the user's loaders."""
    loop: Any = trainer.fit_loop if training else trainer.fit_loop.epoch_loop.val_loop
    connector = lightning_of(trainer, ".trainer.connectors.data_connector")
    source, combined = _replacing_source(trainer) if training else connector._DataLoaderSource, connector.CombinedLoader

    class Rerouted(combined):  # type: ignore[misc, valid-type]
        _flattened: list[Any]

        def __iter__(self) -> Any:
            assert route is not None
            own, self._flattened = self._flattened, route.stand_ins(self._flattened)
            super().__iter__()
            self._flattened, self.batches = own, route.batches(super().__next__)
            if training:
                loop._data_fetcher.prefetch_batches = 0  # so each batch is asked for when the one before is over
            return self

        def __next__(self) -> Any:
            return next(self.batches)

    class Source(source):  # type: ignore[misc, valid-type]
        def dataloader(self) -> Any:
            assert route is not None
            route.before_loading()
            given = super().dataloader()
            if isinstance(given, combined):
                return Rerouted(given.iterables, given._mode)
            return Rerouted(given, "max_size_cycle" if training else "sequential")

    loop._data_source = (Source if route else source)(loop._data_source.instance, loop._data_source.name)
    if route:
        loop._combined_loader = None


def let_callbacks_replace_loader(trainer: Trainer) -> None:
    """Each `replace_training_loader(trainer, loader)` among them gets the loader before Lightning adds its sampler."""
    loop = trainer.fit_loop
    if not hasattr(loop._data_source, "asks_callbacks"):
        loop._data_source = _replacing_source(trainer)(loop._data_source.instance, loop._data_source.name)
    loop._combined_loader = None


def _replacing_source(trainer: Any) -> Any:
    class Replacing(lightning_of(trainer, ".trainer.connectors.data_connector")._DataLoaderSource):  # type: ignore[misc]
        asks_callbacks = True

        def dataloader(self) -> Any:
            loader = super().dataloader()
            for callback in (each for each in trainer.callbacks if hasattr(each, "replace_training_loader")):
                loader = callback.replace_training_loader(trainer, loader)
            return loader

    return Replacing


def as_a_step_gets(trainer: Trainer, batch: Any) -> Any:
    """The batch in the run's precision, on its device, and through the hooks around that move."""
    batch = trainer.lightning_module._on_before_batch_transfer(trainer.precision_plugin.convert_input(batch))
    return trainer.strategy.batch_to_device(batch)


def change_batches(trainer: Trainer, change: Callable[[Any], Any]) -> Callable[[], object]:
    """Pass each batch through `change` once it is on the device, until the function that is returned is called."""
    strategy: Any = trainer.strategy
    move = strategy.batch_to_device
    strategy.batch_to_device = lambda *args, **kwargs: change(move(*args, **kwargs))
    return lambda: vars(strategy).pop("batch_to_device", None)


def steps_after_this_batch(trainer: Trainer) -> bool:
    return not trainer.fit_loop._should_accumulate()


def stop_workers(iterator: object) -> None:
    """End the workers of a DataLoader's iterator. They ignore SIGTERM, so Python would wait for them at exit."""
    getattr(iterator, "_shutdown_workers", lambda: None)()


def announce_last_batch(trainer: Trainer) -> None:
    """Tell Lightning that a loader without a length has no batch after this one, as its own look ahead would."""
    assert trainer.fit_loop._data_fetcher is not None
    trainer.fit_loop._data_fetcher.done = True
