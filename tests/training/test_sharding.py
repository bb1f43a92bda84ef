"""Runs under FSDP, between CPU processes over gloo."""

from pathlib import Path

import pytest
import torch
import yaml

from families import FAMILIES
from lehr import load
from lehr.testing import assert_same_run, stopping_at
from plain_modules import CASES
from support import checkpoint, logged, record, write

TWO = ["trainer.devices=2", "trainer.accelerator=cpu", "logger=none"]
EIGHT = ["trainer.max_steps=8", "trainer.val_check_interval=4", "trainer.log_every_n_steps=2"]

pytestmark = [pytest.mark.usefixtures("undrawn"), pytest.mark.slow]


def by_layer(layer):
    """A strategy of the user's own, which makes each such layer a unit that is gathered by itself."""
    classes = [{"_target_": "hydra.utils.get_class", "path": layer}]
    policy = {"_target_": "torch.distributed.fsdp.wrap.ModuleWrapPolicy", "module_classes": classes}
    strategy = {"_target_": "pytorch_lightning.strategies.FSDPStrategy", "auto_wrap_policy": policy}
    strategy["state_dict_type"] = "sharded"
    write("conf/experiment/sharded.yaml", "# @package _global_\n" + yaml.safe_dump({"trainer": {"strategy": strategy}}))
    return ["-cd", "conf", "experiment=sharded"]


def assert_learnt_the_same(expected, actual="run"):
    """Adam makes much of the rounding in a gradient that is 0, as a bias's is before a normalisation."""
    both = [checkpoint(run)["state_dict"] for run in (expected, actual)]
    first, second = ({name: each for name, each in weights.items() if each.ndim > 1} for weights in both)
    torch.testing.assert_close(second, first, rtol=1e-3, atol=1e-4)


def plain(name):
    for group in ("model", "data"):
        write(f"conf/{group}/mine.yaml", yaml.safe_dump(CASES[name][group]))
    return ["-cd", "conf", "model=mine", "data=mine", "trainer.log_every_n_steps=1", "trainer.max_epochs=4"]


@pytest.mark.parametrize("family", ["plain", "bert"])
def test_a_sharded_run_resumes_bit_for_bit_and_learns_what_ddp_learns(lehr, tmp_path, family):
    if family == "plain":
        common, sharded = [*plain("epoch_scheduler"), *TWO, "model.sync_dist=true"], by_layer("torch.nn.Linear")
    else:  # one rank has no batch to validate
        common = [*FAMILIES[family](tmp_path), *TWO, *EIGHT, "trainer.gradient_clip_val=0.5"]
        sharded = by_layer("lehr.nn.transformer.Block")
    assert "bit for bit" not in lehr("train", *common, *sharded, "run_dir=alone").err
    with stopping_at(3):
        lehr("train", *common, *sharded, "run_dir=run", code=143)
    lehr("train", *common, *sharded, "run_dir=run")
    assert_same_run(Path("alone"), Path("run"))
    assert {path.name for path in Path("run").glob(".*")} == {".lock"}

    lehr("train", *common, "run_dir=ddp")
    assert_learnt_the_same("ddp")
    assert record()["metrics"] == pytest.approx(record("ddp")["metrics"], rel=2e-2)
    assert logged(key="train/gradient_norm") == pytest.approx(logged("ddp", "train/gradient_norm"), rel=1e-3)
    tested = lehr("eval", "run", "-cd", "conf", "--json").json()
    assert tested == pytest.approx({name: record()["metrics"][name] for name in tested})
    assert load("run", ["conf"]).model().state_dict().keys() == checkpoint()["state_dict"].keys()


@pytest.mark.parametrize("family", ["trajectory", "vq_transformer"])
def test_the_other_families_take_the_strategy_by_its_name(lehr, tmp_path, family):
    arguments = [*FAMILIES[family](tmp_path), *TWO, *EIGHT]
    with stopping_at(6):
        lehr("train", *arguments, "trainer.strategy=fsdp", "run_dir=run", code=143)
    lehr("resume", "run")
    lehr("train", *arguments, "run_dir=ddp")
    assert_learnt_the_same("ddp")


def test_one_device_takes_it_too_and_an_average_starts_a_sharded_run(lehr):
    arguments = [*plain("epoch_scheduler"), "logger=none", "trainer=cpu"]
    lehr("train", *arguments, "trainer.strategy=fsdp", "run_dir=run")
    lehr("average", "run", "run", "-cd", "conf", "out=more", "trainer.max_steps=2", "model.lr=0")
    weights = [checkpoint(run, "best")["state_dict"]["net.0.weight"] for run in ("run", "more")]
    assert record("more")["step"] == 2 and weights[0].equal(weights[1])


@pytest.mark.parametrize(
    ("more", "key"),
    [
        (["model=transe"], "model"),
        (["model=trajectory", "optimizer=adahessian"], "optimizer"),
        (["model=trajectory", "optimizer=muon"], "optimizer"),
        (["model=trajectory", "callbacks=[default,ema]"], "callbacks.ema"),
    ],
)
def test_what_needs_whole_weights_is_refused(lehr, more, key):
    assert f"{key} needs whole weights" in lehr.refuses("train", *more, *TWO, "trainer.strategy=fsdp")
