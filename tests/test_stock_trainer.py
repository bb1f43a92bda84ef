"""Lehr's parts under a Trainer that Lehr did not make."""

import math
import random
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from omegaconf import OmegaConf

import lehr as library
from families import FAMILIES, GRAPH_MODELS
from lehr.callbacks import (
    Callback,
    Curvature,
    ExactResume,
    GradientNoise,
    GradientNorm,
    GradientQuantization,
    NaNGuard,
    ScheduledValues,
    Throughput,
    WeightAverage,
)
from lehr.core.adahessian import AdaHessian
from lehr.core.schedules import Linear
from lehr.errors import InputError, RunError
from lehr.loggers import FolderLogger
from lehr.tasks.graph import TransE
from lehr.tasks.graph.data import Triples
from lehr.tasks.image.unmasking import Unmasking
from lehr.testing import stopping_at
from plain_modules import Classifier, Data, UnifiedClassifier, UnifiedData, WithMetrics, unified
from support import checkpoint, logged, record, write_graph

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
BARE = QUIET | {"logger": False, "enable_checkpointing": False}

pytestmark = [
    pytest.mark.filterwarnings("ignore::pytorch_lightning.utilities.warnings.PossibleUserWarning"),
    pytest.mark.usefixtures("undrawn"),
]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_fitted_loaded_and_tested_with_the_same_figures(tmp_path, family):
    names = {"trajectory": ["lr", "kl_weight"]}.get(family, ["lr"])
    clip = 0.1 * (family != "vqgan") or "null"  # Lightning clips for no module that steps its own optimizers
    common = [*FAMILIES[family](tmp_path), *(f"~schedule@schedules.{name}" for name in names), "logger=none"]
    common += ["~schedules.lr", "trainer=cpu", f"trainer.gradient_clip_val={clip}", "optimizer.groups=[]"]
    library.train(*common, "trainer.max_steps=0", "run_dir=start")
    run = library.train(*common, "trainer.max_steps=9", "run_dir=run")
    tested = {name: value for name, value in run.metrics.items() if name.startswith("test/")}
    assert pl.Trainer(**BARE).test(run.model(), datamodule=run.datamodule(), verbose=False) == [tested]

    model = type(run.model()).load_from_checkpoint("start/checkpoints/best.ckpt")
    trainer = pl.Trainer(max_steps=9, gradient_clip_val=None if clip == "null" else clip, **BARE)
    trainer.fit(model, data := run.datamodule())
    torch.testing.assert_close(model.state_dict(), checkpoint()["state_dict"], rtol=0, atol=0)
    trainer.save_checkpoint("alone.ckpt")
    assert pl.Trainer(**BARE).test(type(model).load_from_checkpoint("alone.ckpt"), data, verbose=False) == [tested]


@pytest.mark.slow
def test_a_task_made_by_hand_counts_epochs_and_feeds_stock_callbacks(tmp_path):
    data = Triples(write_graph(tmp_path / "graph.tsv"), batch_size=50)
    model, keep = TransE(data.splits.info, dim=8), pl.callbacks.ModelCheckpoint("kept", monitor="val/mrr", mode="max")
    trainer = pl.Trainer(max_epochs=2, callbacks=[keep], logger=FolderLogger("run"), log_every_n_steps=3, **QUIET)
    trainer.fit(model, data)
    assert trainer.global_step == 6 and list(logged(key="train/loss")) == [2, 5]
    assert record()["metrics"]["val/mrr"] == float(keep.best_model_score) == max(logged(key="val/mrr").values())
    assert TransE.load_from_checkpoint(keep.best_model_path, margin=1.5).margin == 1.5

    run = library.fit(TransE(data.splits.info, dim=8), data, run_dir="fitted", max_epochs=2, logger=False)
    assert run.config["monitor"]["metric"] == "val/mrr" and record("fitted")["step"] == 6
    assert library.load("fitted").evaluate() == {k: v for k, v in run.metrics.items() if k.startswith("test/")}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_forward_gives_what_the_family_is_measured_by(tmp_path, family):
    run = library.train(*FAMILIES[family](tmp_path), "trainer.max_steps=2", "trainer=cpu", "logger=none", "run_dir=run")
    model, data = run.model().requires_grad_(False), run.datamodule()
    data.prepare_for(model)
    batch = data.splits.test[torch.arange(2)]
    if family == "transe":
        heads, relations, tails = model.entities(batch[:, 0]), model.relations(batch[:, 1]), model.entities(batch[:, 2])
        found, expected = model(batch), -(heads + relations - tails).abs().sum(1)
    elif family in GRAPH_MODELS:
        queries = model.query(model.entities(batch[:, 0]), model.all_relations()[batch[:, 1]], batch[:, :1] < 0)
        found, expected = model(batch), model.score_all(queries, model.entities(batch[:, 2])).diagonal()
    elif family == "trajectory":
        found = (model(batch.past).in_world() - batch.future[:, :1]).norm(dim=3).mean(2).amin(1).sum().double()
        expected = model.tally(batch)["min_ade"]
    elif family == "bert":
        ids = torch.tensor([model.tokenizer.encode("The [MASK] sees").ids])
        (best,) = model.predict("The [MASK] sees", k=1).table.records()
        found = model(ids)[ids == model.special.mask].softmax(1)[0, model.tokenizer.token_to_id(best["label"])]
        expected = torch.tensor(best["score"])
    elif family == "text_classifier":
        found, expected = -model(batch.texts).gather(1, batch.targets[:, None]).log().sum(), model.tally(batch)["loss"]
    elif family == "image_classifier":
        found, expected = -model(batch.images).gather(1, batch.labels[:, None]).log().sum(), model.tally(batch)["loss"]
    elif family == "maskgit":
        found = model(torch.full_like(batch.codes, model.codebook_size), batch.condition).argmax(2)
        expected = model.generate(batch.condition, Unmasking(temperature=0, passes=1))
    elif family in ("vqvae", "vqgan"):
        found, expected = model(batch.images), model.decode(model.encode(batch.images))
    else:
        found = -model(batch.codes, batch.condition).log_softmax(2).gather(2, batch.codes[..., None]).sum()
        expected = model.tally(batch)["loss"]
    torch.testing.assert_close(found, expected)


@pytest.mark.slow
def test_loading_a_run_changes_no_global_state(tiny):
    library.train(*tiny)
    torch.set_deterministic_debug_mode("default")
    torch.set_num_threads(2)

    def state():
        draws = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return draws, torch.get_num_threads(), torch.get_deterministic_debug_mode(), OmegaConf.has_resolver("base")

    before = state()
    library.load("run").model()
    TransE.load_from_checkpoint("run/checkpoints/best.ckpt")
    after = state()
    torch.set_num_threads(1)
    assert after == before and not OmegaConf.has_resolver("base")


class Counter(Callback):
    def measure(self):
        return {"examples": self.run.examples}


def instrumented(folder, lightning=pl, model=WithMetrics, data=Data):
    pl.seed_everything(0)
    noise, resume = GradientNoise(0.01), ExactResume(f"{folder}/checkpoints", every_n_steps=1)
    schedules = ScheduledValues({"lr": Linear(0.05, 0.0, None), "noise_std": Linear(0.01, 0.0, 9)}, {"noise": noise})
    instruments = [Curvature(max_probes=2, eigenvalue_iterations=2), WeightAverage(0.5), GradientQuantization(8), noise]
    callbacks = [schedules, NaNGuard(), *instruments, GradientNorm(), Counter(), resume]
    trainer = lightning.Trainer(
        max_epochs=3, callbacks=callbacks, logger=FolderLogger(folder), log_every_n_steps=2, **QUIET
    )
    trainer.fit(module := model(), data(), ckpt_path=resume.latest)
    return module


@pytest.mark.slow
def test_the_instruments_and_schedules_work_on_a_plain_module_and_resume():
    alone = instrumented("alone")
    for step in (2, 3, 5):
        with stopping_at(step, crash=True):
            instrumented("run")
    torch.testing.assert_close(instrumented("run").state_dict(), alone.state_dict(), rtol=0, atol=0)
    assert logged() == logged("alone") and record()["status"] == "finished"
    assert list(logged(key="curvature/trace")) == [2, 5, 8] and logged(key="quantization/compression")
    assert logged(key="schedule/lr")[3] == pytest.approx(0.05 * 5 / 9) and logged(key="examples")[3] == 16


def test_they_work_under_the_other_import_name(monkeypatch):
    monkeypatch.setattr(UnifiedClassifier, "configure_optimizers", lambda self: torch.optim.SGD(self.parameters(), 0.1))
    instrumented("run", unified, UnifiedClassifier, UnifiedData)
    assert math.isfinite(record()["metrics"]["curvature/trace"]) and record()["step"] == 9


def test_curvature_leaves_a_plain_modules_training_and_metrics_alone():
    for folder, callbacks in (("alone", []), ("run", [Curvature(max_probes=2)])):
        pl.seed_everything(0)
        pl.Trainer(max_epochs=2, val_check_interval=2, callbacks=callbacks, logger=FolderLogger(folder), **QUIET).fit(
            WithMetrics(), Data()
        )
    assert [line for line in logged() if "curvature/trace" not in line] == logged("alone") != logged()


def test_a_schedule_keeps_the_groups_in_proportion_and_sets_hyperparameters():
    class Grouped(Classifier):
        def configure_optimizers(self):
            groups = [{"params": self.net[0].parameters()}, {"params": self.net[4].parameters(), "lr": 0.001}]
            return torch.optim.SGD(groups, 0.1)

    model, schedules = Grouped(), ScheduledValues({"lr": lambda step: 0.2 / (step + 1), "sync_dist": lambda step: 0})
    (trainer := pl.Trainer(max_steps=4, callbacks=[schedules], **BARE)).fit(model, Data())
    assert [group["lr"] for group in trainer.optimizers[0].param_groups] == pytest.approx([0.05, 0.0005])
    assert model.hparams.sync_dist == 0 and model.hparams.sync_dist is not False
    with pytest.raises(InputError, match="scheduler of its own"):
        pl.Trainer(max_steps=1, callbacks=[schedules], **BARE).fit(Classifier(scheduler="epoch"), Data())


def test_the_guard_and_adahessian_serve_a_plain_module():
    class SecondOrder(Classifier):
        def configure_optimizers(self):
            return AdaHessian(self.hparams.lr, eps=0.1).build(list(self.parameters()))

        def on_before_backward(self, loss):
            self.optimizers().optimizer.observe(loss)

    pl.Trainer(max_epochs=12, callbacks=[Throughput()], logger=FolderLogger("run"), log_every_n_steps=3, **QUIET).fit(
        SecondOrder(), Data()
    )
    losses = list(logged(key="train_loss_epoch").values())
    assert losses[-1] < losses[0] and min(logged(key="speed/examples_per_second").values()) > 0
    with pytest.raises(RunError, match="diverged at step"):
        pl.Trainer(max_epochs=3, callbacks=[NaNGuard()], **BARE).fit(Classifier(lr=1e30), Data())


def test_a_report_pools_the_seeds_of_logged_folders(lehr):
    for lr in (0.001, 0.05):
        for seed in (0, 1):
            pl.seed_everything(seed)
            trainer = pl.Trainer(max_epochs=2, logger=FolderLogger(f"runs/{lr}-{seed}", "val_loss"), **QUIET)
            trainer.fit(model := Classifier(lr), Data())
            trainer.test(model, Data(), verbose=False)
    groups = lehr("report", "runs", "--json").json()
    assert sorted((group["config"]["lr"], group["n"]) for group in groups) == [(0.001, 2), (0.05, 2)]
    best = [min(logged(run, "val_loss").values()) for run in groups[0]["runs"]]
    assert groups[0]["metrics"]["val_loss"]["mean"] == pytest.approx(sum(best) / 2)
    assert "test_loss" in lehr("report", "runs", "--html", "report.html").out
    assert "FolderLogger" in lehr.refuses("eval", "runs/0.05-0") and "FolderLogger" in lehr.refuses(
        "resume", "runs/0.05-0"
    )

    before = Path("runs/0.05-0/metrics.jsonl").read_text()
    with pytest.raises(InputError, match="finished run"):
        pl.Trainer(max_epochs=1, logger=FolderLogger("runs/0.05-0"), **QUIET).fit(Classifier(), Data())
    assert Path("runs/0.05-0/metrics.jsonl").read_text() == before and record("runs/0.05-0")["status"] == "finished"
