"""Each of these fails if a release of Lightning changes a private part that Lehr relies on."""

import itertools
import multiprocessing
from types import SimpleNamespace

import pytest
import pytorch_lightning as pl
import torch
from lightning_fabric.utilities.distributed import DistributedSamplerWrapper
from torch.utils.data import DataLoader, SequentialSampler

import plain_modules as plain
from lehr.core import internals

pytestmark = pytest.mark.filterwarnings("ignore")

MODULES = {pl: (plain.Classifier, plain.Data), plain.unified: (plain.UnifiedClassifier, plain.UnifiedData)}


@pytest.fixture(params=MODULES, ids=lambda package: package.__name__)
def package(request):
    return request.param


def fit(package, hooks=None, data=None, ckpt_path=None, **arguments):
    """Two epochs of three batches. Each hook is given the Trainer alone."""
    methods = {name: lambda self, trainer, *_, hook=hook, **__: hook(trainer) for name, hook in (hooks or {}).items()}
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    arguments = quiet | {"accelerator": "cpu", "max_epochs": 2, "logger": False} | arguments
    trainer = package.Trainer(callbacks=[type("Hooks", (package.Callback,), methods)()], **arguments)
    model, own_data = MODULES[package]
    trainer.fit(model(), data or own_data(), ckpt_path=ckpt_path)
    return trainer


def seen(package, hook, look, **arguments):
    values = []
    fit(package, {hook: lambda trainer: values.append(look(trainer))}, **arguments)
    return values


def test_an_object_or_class_tells_its_package(package):
    model = MODULES[package][0]
    assert internals.lightning_of(model) is internals.lightning_of(model()) is package
    assert internals.lightning_of(model, ".callbacks") is package.callbacks


def test_what_lightning_gives_a_module_is_told_from_what_the_user_does(package):
    assert vars(fit(package).lightning_module).keys() - internals.MODULES_OWN <= {
        "training",
        "_hparams",
        "_hparams_name",
    }


def test_a_callback_can_supply_the_checkpoint(package):
    fit(package, max_epochs=1).save_checkpoint("first.ckpt")
    starts = []
    hooks = {
        "setup": lambda t: internals.resume_from(t, "first.ckpt"),
        "on_train_start": lambda t: starts.append(t.global_step),
    }
    assert fit(package, hooks).ckpt_path == "first.ckpt" and starts == [3]


def test_a_trainer_takes_a_checkpoints_place(package):
    trained, fresh, steps = fit(package), package.Trainer(logger=False), []
    internals.take_place(fresh, internals.dump_checkpoint(trained)["loops"])
    fresh.loggers = [SimpleNamespace(log_metrics=lambda values, step: steps.append(step))]
    internals.log_now(fresh, {})
    assert (fresh.current_epoch, steps) == (2, [6])


def test_the_logged_hyperparameters_can_be_replaced(package):
    module = MODULES[package][0]()
    before = dict(module.hparams)
    internals.set_logged_hyperparameters(module, {"token": "hidden"})
    assert module.hparams_initial == {"token": "hidden"} and dict(module.hparams) == before


def test_a_sampler_is_found_inside_the_distributed_wrapper():
    sampler = SequentialSampler(range(4))
    assert (
        vars(DistributedSamplerWrapper(sampler, num_replicas=2, rank=0).dataset)[internals.WRAPPED_SAMPLER] is sampler
    )


def test_a_callback_can_replace_the_training_loader_for_one_fit_after_another(package):
    hooks = {"setup": internals.let_callbacks_replace_loader}
    hooks["replace_training_loader"] = lambda t: DataLoader(t.datamodule.train_dataloader().dataset, 1000)
    trainer = fit(package, hooks)
    trainer.fit_loop.max_epochs = 3
    trainer.fit(trainer.lightning_module, trainer.datamodule)
    assert trainer.global_step == 3


def test_it_is_known_which_batches_step(package):
    found = seen(package, "on_after_backward", internals.steps_after_this_batch, accumulate_grad_batches=2)
    assert found == [False, True, True] * 2


def test_a_batch_can_be_given_the_runs_precision(package):
    found = seen(package, "on_train_start", lambda t: internals.as_a_step_gets(t, [torch.ones(1)]), precision="64-true")
    assert found[0][0].dtype == torch.float64


def test_batches_can_be_changed_on_their_way_to_the_step_and_then_no_longer(package):
    trainer = fit(package)
    stop = internals.change_batches(trainer, lambda batch: "changed")
    assert internals.as_a_step_gets(trainer, [1]) == "changed"
    stop()
    assert internals.as_a_step_gets(trainer, [1]) == [1]


def test_a_module_without_an_optimizer_can_have_its_batches_counted_as_steps(package):
    class Sampler(package.LightningModule):
        automatic_optimization = False

        def training_step(self, batch):
            pass

        def configure_optimizers(self):
            pass

        def on_train_batch_end(self, *_):
            internals.count_batch_as_step(self.trainer)
            internals.count_batch_as_step(self.trainer)

    trainer = package.Trainer(accelerator="cpu", max_epochs=2, logger=False, enable_checkpointing=False)
    trainer.fit(Sampler(), DataLoader(range(3)))
    assert trainer.global_step == 6 and not internals.has_optimizer(trainer) and internals.has_optimizer(fit(package))


def test_batches_are_counted_in_the_epoch_and_in_the_run(package):
    def both(trainer):
        return internals.batches_done(trainer), internals.batches_done(trainer, in_all=True)

    assert seen(package, "on_train_batch_start", both) == [(number % 3, number) for number in range(6)]


def test_an_epoch_that_max_steps_cuts_short_is_not_complete(package):
    assert seen(package, "on_train_epoch_end", internals.epoch_is_complete, max_steps=5) == [True, False]


def test_logging_now_uses_the_step_of_self_log(package):
    lines, logger = [], package.loggers.logger.DummyLogger()
    logger.log_metrics = lambda metrics, step: lines.append((step, metrics))
    hooks = {"on_before_optimizer_step": lambda trainer: internals.log_now(trainer, {"mine": 1.0})}
    fit(package, hooks, logger=logger, log_every_n_steps=1, accumulate_grad_batches=2)
    for name in ("mine", "train_loss_step"):
        assert [step for step, metrics in lines if name in metrics] == [0, 1, 2, 3]


def test_only_a_launcher_with_processes_has_started_other_ranks(package):
    assert not internals.started_other_ranks(fit(package))
    trainer = package.Trainer(accelerator="cpu", strategy="ddp", devices=2)
    assert trainer.strategy.launcher.procs == [] and not internals.started_other_ranks(trainer)
    trainer.strategy.launcher.procs.append(SimpleNamespace())
    assert internals.started_other_ranks(trainer)


def test_a_dumped_checkpoint_is_lightnings_own(package):
    (trainer := fit(package)).save_checkpoint("own.ckpt")
    own, dumped = torch.load("own.ckpt"), internals.dump_checkpoint(trainer)
    assert dumped.keys() == own.keys() and dumped["loops"] == own["loops"]
    earlier = internals.dump_checkpoint(trainer, "completed")["loops"]["fit_loop"]["epoch_progress"]
    assert earlier["total"] == earlier["current"] == {"ready": 2, "started": 2, "processed": 2, "completed": 1}
    assert trainer.current_epoch == 2


def checkpoint_before_batch(package, number):
    """Taken where `ExactResume` takes its own: as the loop asks for a batch."""
    checkpoints = []

    def reroute(trainer):
        def batches(fetch):
            for batch in iter(fetch, None):
                checkpoints.append(internals.dump_checkpoint(trainer))
                yield batch

        internals.reroute(trainer, internals.Route(lambda: None, list, batches), training=True)

    fit(package, {"setup": reroute})
    return checkpoints[number]


def test_placed_counters_are_those_of_a_run_that_came_there(package):
    loops = checkpoint_before_batch(package, 1)["loops"]
    actual, placed = checkpoint_before_batch(package, 5)["loops"], internals.placed(loops, 5, 5, epoch_length=3)
    for key in ("epoch_progress", "epoch_loop.batch_progress", "epoch_loop.state_dict"):
        assert placed["fit_loop"][key] == actual["fit_loop"][key] != loops["fit_loop"][key]


def test_an_epoch_is_started_anew_and_entered_at_its_batch(package):
    torch.save(checkpoint := checkpoint_before_batch(package, 4), "inside.ckpt")
    events, loops = [], checkpoint["loops"]

    def reroute(trainer):
        def batches(fetch):
            internals.return_to_batch(trainer, loops)
            yield from iter(fetch, None)

        internals.reroute(trainer, internals.Route(lambda: None, list, batches), training=True)

    hooks = {
        "setup": reroute,
        "on_train_start": lambda trainer: events.append(internals.start_epoch_anew(trainer, loops)),
        "on_train_epoch_start": lambda trainer: events.append(f"epoch {trainer.current_epoch}"),
        "on_train_batch_start": lambda trainer: events.append((trainer.fit_loop.batch_idx, trainer.is_last_batch)),
    }
    assert fit(package, hooks, ckpt_path="inside.ckpt").global_step == 6
    assert events == [True, "epoch 1", (1, False), (2, True)]


def test_restored_logging_carries_on_the_sums_of_an_epoch(package):
    losses, states = [], []

    def forget_the_second_batch(trainer):
        losses.append(trainer.callback_metrics["train_loss_step"].item())
        if len(losses) == 1:
            states.append(internals.logging_state(trainer))
        elif len(losses) == 2:
            internals.restore_logging(trainer, states[0])

    trainer = fit(package, {"on_train_batch_end": forget_the_second_batch}, max_epochs=1)
    assert trainer.callback_metrics["train_loss_epoch"].item() == pytest.approx((losses[0] + losses[2]) / 2)


@pytest.mark.parametrize("training", [True, False])
def test_a_route_takes_the_place_of_the_loaders(package, training):
    events, batch = [], next(iter(DataLoader(plain.Points(4), 4)))

    def batches(fetch):
        for fetched in iter(fetch, None):
            events.append(fetched[0] is batch or fetched[0][0] is batch[0])
            yield fetched

    route = internals.Route(lambda: events.append("load"), lambda own: [[batch] * len(each) for each in own], batches)
    hooks = {"setup": lambda trainer: internals.reroute(trainer, route, training)}
    trainer = fit(package, hooks, max_epochs=1, num_sanity_val_steps=0)
    assert events == ["load", *[True] * (3 if training else 2)]
    assert isinstance(trainer.train_dataloader if training else trainer.val_dataloaders, DataLoader)
    internals.reroute(trainer, None, training)
    loop = trainer.fit_loop if training else trainer.fit_loop.epoch_loop.val_loop
    assert isinstance(loop._data_source.dataloader(), DataLoader)


def test_stopping_workers_ends_their_processes():
    before = set(multiprocessing.active_children())
    iterator = iter(DataLoader(range(100), num_workers=1))
    (worker,) = set(multiprocessing.active_children()) - before
    internals.stop_workers(iterator)
    internals.stop_workers(iter(()))
    assert not worker.is_alive()


def test_an_endless_loader_ends_with_the_batch_that_is_announced_as_its_last(package):
    class Endless:
        def __iter__(self):
            return itertools.repeat(next(iter(DataLoader(plain.Points(4), 4))))

    def reroute(trainer):
        def batches(fetch):
            yield fetch()
            internals.announce_last_batch(trainer)
            yield from iter(fetch, None)

        internals.reroute(trainer, internals.Route(lambda: None, list, batches), training=True)

    last = []
    hooks = {"setup": reroute, "on_train_batch_start": lambda trainer: last.append(trainer.is_last_batch)}
    fit(package, hooks, Endless(), max_steps=9, limit_val_batches=0)
    assert last == [False, True] * 2


def test_an_idle_hook_is_passed_over_and_a_busy_one_is_called(package):
    class Counting(pl.Callback):
        steps = 0

        def on_before_backward(self, *_):
            self.steps += 1

    internals.skip_idle_hooks(counting := Counting())
    model, data = MODULES[package]
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    package.Trainer(accelerator="cpu", max_steps=2, callbacks=[counting], **quiet).fit(model(), data())
    assert counting.steps == 2 and counting.on_after_backward is None


def test_a_call_comes_before_each_validation_while_the_module_still_trains(package):
    states = []

    def listen(trainer):
        internals.call_before_validations(trainer, lambda: states.append((trainer.global_step, trainer.training)))

    fit(package, {"on_train_start": listen}, val_check_interval=2)
    assert states == [(2, True), (5, True)]


def test_a_loop_at_its_limit_can_still_validate_in_place_of_a_batch(package):
    fit(package, max_steps=3).save_checkpoint("last.ckpt")
    events = []
    hooks = {
        "on_load_checkpoint": lambda trainer: internals.validate_first(trainer, lambda: events.append("prepared")),
        "on_train_batch_start": lambda trainer: events.append("batch"),
        "on_validation_start": lambda trainer: events.append("validation"),
    }
    fit(package, hooks, ckpt_path="last.ckpt", max_steps=3)
    assert events == ["prepared", "validation"]
