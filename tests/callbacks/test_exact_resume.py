"""Under a stock Trainer, a resumed run equals the undisturbed one."""

import itertools
import json
import math
import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from hydra.utils import instantiate
from pytorch_lightning.loggers import Logger
from torch.utils.data import DataLoader, random_split

import plain_modules as plain
from lehr.callbacks import ExactResume
from lehr.callbacks.exact_resume import Stopped
from lehr.errors import InputError
from lehr.loggers import FolderLogger
from plain_modules import CASES, case, own
from support import ROOT, logged

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.filterwarnings("error:This run may not resume"),
]

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
STARTS = itertools.count(1)


class Crash(Exception):
    pass


def crash():
    raise Crash


class At(pl.Callback):
    """Acts in the middle of the run's batch `number`, after its backward pass."""

    def __init__(self, number, action=crash):
        self.number, self.action = number, action

    def on_after_backward(self, trainer, pl_module):
        if trainer.fit_loop.total_batch_idx == self.number and trainer.is_global_zero:
            self.action()


class Keeping(ExactResume):
    """Keeps a copy of every checkpoint, and of the log as it then was."""

    def write(self, trainer, checkpoint):
        super().write(trainer, checkpoint)
        if trainer.is_global_zero:
            copy = Path("kept", f"{len(list(Path().glob('kept/*'))):02}")
            shutil.copytree(self.checkpoints.folder.parent, copy, ignore=shutil.ignore_patterns("previous.ckpt"))


class KeepingAll(Keeping):
    def on_validation_end(self, trainer, pl_module):
        self._validation_seconds = math.inf  # so also before every validation

    def is_due(self, trainer, between_epochs):
        return True  # so also inside an accumulation, and between epochs


class Recording(Logger):
    """A logger that cannot take anything back."""

    name = version = ""

    def __init__(self):
        self.lines = []

    def log_metrics(self, metrics, step=None):
        self.lines.append((step, metrics))

    def log_hyperparams(self, params):
        pass


@dataclass
class Outcome:
    weights: dict
    optimizers: list
    rates: list
    step: int
    lines: list

    def assert_equals(self, expected):
        assert (self.step, self.rates) == (expected.step, expected.rates)
        assert self.lines == expected.lines
        torch.testing.assert_close(self.weights, expected.weights, rtol=0, atol=0)
        torch.testing.assert_close(self.optimizers, expected.optimizers, rtol=0, atol=0)


def fit(chosen, folder, *callbacks, kind=ExactResume, options=None, **arguments):
    """As a new process would: new objects and, if there is a checkpoint, other weights and random states."""
    resume = kind(Path(folder, "resume"), **{"every_n_steps": 1} if options is None else options)
    seed = next(STARTS) if resume.latest else 0
    torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)
    model, data = made(chosen["model"]), made(chosen["data"])
    stock = [instantiate(callback) for callback in chosen["callbacks"]]
    defaults = {"enable_checkpointing": any(isinstance(callback, pl.callbacks.ModelCheckpoint) for callback in stock)}
    defaults["logger"] = FolderLogger(folder)
    package = plain.unified if isinstance(model, plain.unified.LightningModule) else pl
    trainer = package.Trainer(
        callbacks=[*stock, *callbacks, resume], **QUIET | defaults | chosen["trainer"] | arguments
    )
    trainer.fit(model, data, ckpt_path=resume.latest)
    return Outcome(
        model.state_dict(),
        [optimizer.state_dict()["state"] for optimizer in trainer.optimizers],
        [group["lr"] for optimizer in trainer.optimizers for group in optimizer.param_groups],
        trainer.global_step,
        logged(folder) if Path(folder, "metrics.jsonl").exists() else [],
    )


def made(recipe):
    return recipe() if callable(recipe) else instantiate(recipe)


def loading(make, **trainer):
    return case(data=make, limit_val_batches=0, **trainer)


def kept():
    return sorted(Path("kept").iterdir())


def saved_step(folder):
    return torch.load(Path(folder, "resume/latest.ckpt"), weights_only=True)["global_step"]


def forked(action):
    """The exit code of a process, with a group of its own, that does this."""

    def run():
        os.setsid()
        action()

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join(120)
    code = process.exitcode
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return code


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_run_resumes_exactly_from_every_batch(name):
    expected = fit(CASES[name], "alone", kind=KeepingAll)
    assert len(kept()) >= expected.step // len(expected.optimizers) and expected.lines
    for folder in kept():
        print(folder, "step", saved_step(folder))
        fit(CASES[name], folder, options={"minutes": 60}).assert_equals(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "interval"), [("accumulation", 1), ("attributes", 1), ("gan", 3), ("validation_inside_epochs", None)]
)
def test_a_run_that_crashes_in_every_batch_ends_as_one_that_saves_nothing_on_its_way(name, interval):
    expected, options = fit(CASES[name], "alone", options={"minutes": 60}), {"every_n_steps": interval}
    for number in range(9):
        with pytest.raises(Crash):
            fit(CASES[name], "run", At(number), options=options)
    fit(CASES[name], "run", options=options).assert_equals(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["epoch_scheduler", "attributes"])
def test_any_logger_hears_just_the_lines_that_follow_the_checkpoint(name):
    class Counting(KeepingAll):
        def write(self, trainer, checkpoint):
            super().write(trainer, checkpoint)
            heard.append(len(alone.lines))

    alone, heard = Recording(), []
    fit(CASES[name], "alone", kind=Counting, logger=alone)
    for folder, count in zip(kept(), heard, strict=True):
        fit(CASES[name], folder, options={"minutes": 60}, logger=(rest := Recording()))
        assert rest.lines == alone.lines[count:]


@pytest.mark.slow
@pytest.mark.parametrize("steps", [4, 6])
@pytest.mark.parametrize("name", ["plateau", "attributes", "stream", "manual_accumulation"])
def test_a_run_that_max_steps_has_ended_can_be_extended(name, steps):
    expected = fit(CASES[name], "alone", max_epochs=5)
    assert fit(CASES[name], "run", max_epochs=5, max_steps=steps).step == steps
    fit(CASES[name], "run", max_epochs=5).assert_equals(expected)


@pytest.mark.slow
def test_a_run_that_max_epochs_has_ended_can_be_extended():
    fit(CASES["plateau"], "run", max_epochs=2)
    fit(CASES["plateau"], "run", max_epochs=4).assert_equals(fit(CASES["plateau"], "alone", max_epochs=4))


@pytest.mark.parametrize(("name", "steps"), [("plateau", 9), ("max_steps", 8), ("early_stopping", 10)])
def test_a_run_that_has_ended_trains_no_further(name, steps):
    first = fit(CASES[name], "run")
    assert first.step == steps
    for _ in range(2):
        fit(CASES[name], "run", At(steps)).assert_equals(first)


class Noting(plain.Points):
    def __getitem__(self, index):
        with Path("loaded").open("a") as file:
            file.write(f"{index}\n")
        return super().__getitem__(index)


@pytest.mark.parametrize("workers", [0, 2])
def test_resuming_late_in_an_epoch_loads_only_what_is_left(workers):
    chosen = loading(lambda: DataLoader(Noting(80), 4, num_workers=workers), max_epochs=1)
    with pytest.raises(Crash):
        fit(chosen, "run", At(18), options={"every_n_steps": 18})
    Path("loaded").unlink()
    assert fit(chosen, "run").step == 20
    assert sorted(map(int, Path("loaded").read_text().split())) == list(range(72, 80))


@pytest.mark.slow
def test_a_killed_run_resumes_exactly():
    chosen = CASES["validation_inside_epochs"]
    kill = At(7, lambda: signal.raise_signal(signal.SIGKILL))
    assert forked(lambda: fit(chosen, "run", kill, options={"every_n_steps": 5})) == -signal.SIGKILL
    assert saved_step("run") == 5
    fit(chosen, "run").assert_equals(fit(chosen, "alone"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "number", "batch", "step"),
    [
        ("accumulation", signal.SIGTERM, 4, 3),  # the accumulation is finished first
        ("plateau", signal.SIGINT, 2, 3),
        ("plateau", signal.SIGTERM, 8, 9),
        ("persistent_workers", signal.SIGTERM, 3, 4),
    ],
)
def test_a_signal_to_the_whole_job_saves_and_exits(name, number, batch, step):
    send = At(batch, lambda: os.killpg(os.getpid(), number))
    assert forked(lambda: fit(CASES[name], "run", send, options={"minutes": 60})) == 128 + number
    assert saved_step("run") == step
    fit(CASES[name], "run").assert_equals(fit(CASES[name], "alone"))


class Failing(plain.Points):
    def __getitem__(self, index):
        return super().__getitem__(index) if index < 8 else crash()


@pytest.mark.parametrize("persistent", [False, True])
def test_the_process_exits_when_a_worker_raises(persistent):
    chosen = loading(lambda: DataLoader(Failing(40), 4, num_workers=2, persistent_workers=persistent))
    assert forked(lambda: fit(chosen, "run")) == 1
    assert saved_step("run") == 2


def test_the_signal_handlers_are_left_as_they_were():
    def handlers():
        return {number: signal.getsignal(number) for number in signal.valid_signals()}

    before = handlers()
    with pytest.raises(Crash):
        fit(case(), "run", At(2))
    assert handlers() == before
    for _ in ("to its end", "with nothing left to do"):
        fit(case(), "run")
        assert handlers() == before


@pytest.mark.slow
def test_a_damaged_checkpoint_gives_way_to_the_one_before(caplog):
    with pytest.raises(Crash):
        fit(case(), "run", At(5))
    latest = Path("run/resume/latest.ckpt")
    latest.write_bytes(latest.read_bytes()[:-100])
    assert torch.load(ExactResume("run/resume").latest)["global_step"] == 4
    assert "latest.ckpt is damaged" in caplog.text
    fit(case(), "run").assert_equals(fit(case(), "alone"))


def test_a_new_run_does_not_replace_the_checkpoints_of_another():
    fit(case(), "run")
    trainer = pl.Trainer(callbacks=[ExactResume("run/resume")], max_epochs=1, logger=False, **QUIET)
    with pytest.raises(InputError, match="holds checkpoints"):
        trainer.fit(plain.Classifier(), plain.Data())
    assert saved_step("run") == 9


@pytest.mark.parametrize(
    ("options", "steps"),
    [({}, [3, 6, 9]), ({"every_n_steps": 4}, [4, 8, 9]), ({"minutes": 60}, [9]), ({"minutes": 1e-12}, [*range(1, 10)])],
    ids=str,
)
def test_when_it_saves(options, steps):
    fit(case(limit_val_batches=0), "run", kind=Keeping, options=options)
    assert list(map(saved_step, kept())) == steps


@pytest.mark.parametrize(("quick", "steps"), [(0, [3, 6, 9, 9]), (1e9, [3, 9])])
def test_it_saves_before_a_validation_unless_little_time_is_at_stake(quick, steps, monkeypatch):
    monkeypatch.setattr("lehr.callbacks.exact_resume.callback.QUICK_SECONDS", quick)
    fit(case(), "run", kind=Keeping, options={"minutes": 60})
    assert list(map(saved_step, kept())) == steps


@pytest.mark.parametrize("options", [{"every_n_steps": 0}, {"minutes": float("nan")}])
def test_an_interval_must_be_positive(options):
    with pytest.raises(InputError, match="above 0"):
        ExactResume(**options)


def test_draws_differ_between_steps_examples_and_epochs():
    class Drawing(plain.Classifier):
        def training_step(self, batch, batch_idx):
            draws.extend([*batch[0][:, 0].tolist(), torch.rand(()).item(), np.random.rand(), random.random()])
            return super().training_step(batch, batch_idx)

    draws = []
    fit(case(Drawing, own(plain.Data, workers=2, persistent=True), limit_val_batches=0), "run")
    assert len(set(draws)) == 9 * (4 + 3)


class FetchingItself(plain.Classifier):
    def training_step(self, dataloader_iter):
        (x, y), _, _ = next(dataloader_iter)
        loss = torch.nn.functional.cross_entropy(self(x), y)
        self.log("train_loss", loss, on_epoch=True, batch_size=len(x))
        return loss


class SavingAnObject(plain.Classifier):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["mine"] = Crash()


class CountingStream(plain.Stream):
    passes = 0

    def __iter__(self):
        self.passes += 1
        return super().__iter__()


OBSTACLES = {
    "val_check_interval is a time": case(val_check_interval={"minutes": 1}),
    "reloads its loaders": case(reload_dataloaders_every_n_epochs=2),
    "takes dataloader_iter": case(FetchingItself, limit_val_batches=0),
    "hold objects, under mine": case(SavingAnObject),
    "StochasticWeightAveraging": case(callbacks=[plain.stock("StochasticWeightAveraging", swa_lrs=0.01)]),
    "is an iterator": loading(lambda: iter(DataLoader(plain.Points(8), 4))),
    "in_order=False": loading(lambda: DataLoader(plain.Points(8), 4, num_workers=1, in_order=False)),
    "CountingStream keeps state": loading(
        lambda: DataLoader(CountingStream(8), 4, num_workers=1, persistent_workers=True)
    ),
}


@pytest.mark.parametrize("problem", OBSTACLES)
def test_what_cannot_be_exact_is_said_before_the_first_step(problem):
    with pytest.warns(UserWarning, match=f"may not resume bit for bit: .*{problem}"), pytest.raises(Crash):
        fit(OBSTACLES[problem], "run", At(0))


def test_a_split_that_is_not_seeded_is_noticed_on_resuming():
    chosen = loading(lambda: DataLoader(random_split(plain.Points(24), [12, 12])[0], 4))
    fit(chosen, "run", max_epochs=1)
    with pytest.warns(UserWarning, match="split differently"), pytest.raises(Crash):
        fit(chosen, "run", At(3))


def test_a_checkpoint_from_elsewhere_is_resumed_with_a_warning():
    stock = pl.callbacks.ModelCheckpoint("run/resume", "latest")
    pl.Trainer(callbacks=[stock], max_epochs=1, logger=False, **QUIET).fit(plain.Classifier(), plain.Data())
    with pytest.warns(UserWarning, match="did not write the checkpoint"):
        assert fit(case(), "run").step == 9


def test_an_attribute_that_cannot_be_stored_is_named():
    class Holding(plain.Classifier):
        def on_train_epoch_start(self):
            self.thing = object()

    with pytest.warns(UserWarning, match="the module's thing has changed"):
        fit(case(Holding), "run")


class Tracking(plain.Stream):
    """An iterable with a generator of its own, which runs on from epoch to epoch."""

    def __init__(self, size):
        super().__init__(size)
        self.rng = np.random.default_rng(0)

    def __iter__(self):
        return (self.points[index] for index in self.rng.permutation(len(self.points)))


class Batches:
    def __iter__(self):
        return ((torch.randn(4, plain.FEATURES), torch.arange(4) % plain.CLASSES) for _ in range(3))


class LeavingEpochsEarly(plain.Classifier):
    def on_train_batch_start(self, batch, batch_idx):
        return -1 if batch_idx == 2 else None


class LoggingValidationSteps(plain.Classifier):
    def validation_step(self, batch, batch_idx):
        self.log("val_output", self(batch[0]).sum(), on_step=True, on_epoch=True, reduce_fx="max")


class WithBackbone(plain.Classifier):
    def __init__(self):
        super().__init__()
        self.backbone = self.net[0]

    def configure_optimizers(self):
        return torch.optim.Adam([weight for weight in self.parameters() if weight.requires_grad], 0.05)


def combined():
    loaders = {"a": DataLoader(plain.Points(16), 4, shuffle=True), "b": DataLoader(plain.Stream(8), 4)}
    return pl.utilities.CombinedLoader(loaders, "min_size")


UNUSUAL = {
    "fetching_inside_the_step": OBSTACLES["takes dataloader_iter"],
    "iterable_with_state": loading(lambda: DataLoader(Tracking(12), 4)),
    "plain_iterable": loading(Batches),
    "min_size": case(own(plain.OnTwoLoaders), combined, limit_val_batches=0),
    "limited_stream": case(data=own(plain.Data, order="stream", batches=5), limit_train_batches=2),
    "limited_with_workers": case(data=own(plain.Data, order="rotating", batches=9, workers=1), limit_train_batches=2),
    "epochs_left_early": case(LeavingEpochsEarly, own(plain.Data, batches=4), limit_val_batches=0),
    "validation_steps": case(LoggingValidationSteps, val_check_interval=2),
    "validation_steps_reloaded": case(
        LoggingValidationSteps, val_check_interval=1, reload_dataloaders_every_n_epochs=1
    ),
    "finetuning": case(WithBackbone, callbacks=[plain.stock("BackboneFinetuning", unfreeze_backbone_at_epoch=1)]),
    "overfit": case(overfit_batches=2),
    "min_epochs": case(
        callbacks=[plain.stock("EarlyStopping", monitor="val_loss", min_delta=100.0, patience=1)],
        min_epochs=3,
        max_epochs=5,
    ),
    "accumulation_schedule": case(callbacks=[plain.stock("GradientAccumulationScheduler", scheduling={1: 2})]),
    "weight_averaging": case(callbacks=[plain.stock("EMAWeightAveraging", decay=0.5)]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNUSUAL)
def test_rarer_setups_resume_exactly_too(name):
    warnings.filterwarnings("ignore", ".*takes dataloader_iter")
    expected = fit(UNUSUAL[name], "alone", kind=KeepingAll)
    assert len(kept()) >= 3
    for folder in kept():
        print(folder, "step", saved_step(folder))
        fit(UNUSUAL[name], folder, options={"minutes": 60}).assert_equals(expected)


def test_model_checkpoint_keeps_the_same_best_weights():
    fit(CASES["plateau"], "alone")
    for number in (2, 4, 7):
        with pytest.raises(Crash):
            fit(CASES["plateau"], "run", At(number))
    fit(CASES["plateau"], "run")
    (expected,), (best,) = (Path(folder, "checkpoints").iterdir() for folder in ("alone", "run"))
    assert best.name == expected.name
    torch.testing.assert_close(torch.load(best)["state_dict"], torch.load(expected)["state_dict"], rtol=0, atol=0)


def test_a_fast_dev_run_saves_nothing():
    assert fit(case(), "run", fast_dev_run=2).step == 2
    assert not Path("run/resume/latest.ckpt").exists()


def test_one_trainer_can_validate_fit_twice_and_test():
    model, data = plain.Classifier(), plain.Data()
    trainer = pl.Trainer(callbacks=[ExactResume("run/resume")], max_epochs=1, logger=False, **QUIET)
    assert "val_loss" in trainer.validate(model, data)[0]
    trainer.fit(model, data)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(model, data)
    assert saved_step("run") == 6
    assert "test_loss" in trainer.test(model, data, ckpt_path="run/resume/latest.ckpt")[0]


@pytest.mark.parametrize("search", ["lr_find", "scale_batch_size"])
def test_a_search_by_the_tuner_saves_nothing(search):
    model, data = plain.Classifier(), plain.Data()
    data.batch_size = 2
    trainer = pl.Trainer(callbacks=[ExactResume("run/resume", 1)], max_epochs=2, logger=False, **QUIET)
    trials = {"num_training": 20} if search == "lr_find" else {"max_trials": 2}
    getattr(pl.tuner.Tuner(trainer), search)(model, datamodule=data, **trials)
    assert not Path("run").exists()
    trainer.fit(model, data)
    assert saved_step("run") == 6


class Uneven(plain.Data):
    def val_dataloader(self):
        return DataLoader(plain.Points([4, 20][self.trainer.global_rank]), 4)


class SignallingInValidation(plain.Classifier):
    """Only the rank with more batches gets the signal, after the other has had its last."""

    batches = 0

    def validation_step(self, batch, batch_idx):
        SignallingInValidation.batches += 1
        if batch_idx == 1:
            signal.raise_signal(signal.SIGTERM)


def on_two_ranks():
    """Lightning starts this file again for the second rank, and both go through all of these runs."""
    warnings.filterwarnings("error", "This run may not resume")
    chosen = case(own(plain.WithMetrics, sync_dist=True), own(plain.Data, batches=6), strategy="ddp", devices=2)
    chosen["trainer"] |= {"max_epochs": 2, "accumulate_grad_batches": 2}

    def run(folder, *callbacks, **options):
        outcome = fit(chosen, folder, *callbacks, **options)
        torch.distributed.barrier()
        return outcome

    expected = run("alone", kind=Keeping)
    for folder in kept():
        outcome = run(folder)
        outcome.lines, expected.lines = logged(folder), logged("alone")
        outcome.assert_equals(expected)
    uneven = chosen | {"data": lambda: Uneven(batches=6), "model": SignallingInValidation}
    uneven["trainer"] = chosen["trainer"] | {"use_distributed_sampler": False, "num_sanity_val_steps": 0}
    with pytest.raises(Stopped):
        fit(uneven, "left", options={"minutes": 60})
    assert SignallingInValidation.batches == [1, 2][torch.distributed.get_rank()] and saved_step("left") == 3
    Path(f"compared{torch.distributed.get_rank()}").write_text(json.dumps(list(map(str, kept()))))
    run("stopped", At(3, lambda: signal.raise_signal(signal.SIGTERM)), options={"minutes": 60})


@pytest.mark.slow
def test_two_ranks_resume_exactly_and_stop_together():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    variables = os.environ | address | {"PYTHONPATH": f"{ROOT / 'tests'}{os.pathsep}{os.environ['PYTHONPATH']}"}
    variables |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    result = subprocess.run([sys.executable, __file__], env=variables, capture_output=True, text=True, timeout=300)
    assert result.returncode == 143, result.stderr[-5000:]
    assert [len(json.loads(Path(f"compared{rank}").read_text())) for rank in (0, 1)] == [len(kept())] * 2
    assert len(kept()) >= 4 and saved_step("stopped") == 3


if __name__ == "__main__":
    on_two_ranks()
