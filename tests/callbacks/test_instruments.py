import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

from families import FAMILIES
from lehr.callbacks.quantization import decode, encode
from lehr.testing import check_contract
from support import ROOT, checkpoint, logged, record, write_graph

MODELS = FAMILIES | {"classifier": lambda folder: ["model=classifier", "data.count=400", "model.width=4"]}
del MODELS["vqgan"]  # it has no one loss, whose curvature could be taken
del MODELS["distmult"]  # it differs from ComplEx only in a formula that has fewer terms
OWN = {"classifier": [ROOT / "examples/classifier"]}
LIGHT_CURVATURE = ["callbacks.curvature.max_probes=2", "callbacks.curvature.eigenvalue_iterations=2"]
EVERYTHING = [
    *("callbacks=[default,curvature,ema,gradient_noise,quantization]", *LIGHT_CURVATURE),
    *("schedule@schedules.ema_decay=sigmoid", "schedule@schedules.gradient_noise_std=exponential"),
    *("optimizer=adahessian", "optimizer.lr=0.001", "optimizer.eps=0.1"),
]

pytestmark = pytest.mark.usefixtures("undrawn")


def flags(model):
    return [word for folder in OWN.get(model, []) for word in ("-cd", folder)]


def weights(run="run", name="last"):
    return checkpoint(run, name)["state_dict"]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_curvature_is_finite_and_leaves_training_alone(lehr, tmp_path, model):
    common = [
        *flags(model),
        *MODELS[model](tmp_path),
        "trainer.max_steps=4",
        "trainer.val_check_interval=2",
        "logger=none",
    ]
    lehr("train", *common, "run_dir=plain")
    lehr("train", *common, "callbacks=[default,curvature]", *LIGHT_CURVATURE, "run_dir=run")
    torch.testing.assert_close(weights(), weights("plain"), rtol=0, atol=0)
    line = next(line for line in logged() if "curvature/trace" in line)
    assert math.isfinite(line["curvature/trace"] + line["curvature/top_eigenvalue"]) and line["curvature/trace"] != 0
    layers = [value for name, value in line.items() if name.startswith("curvature/trace/")]
    assert len(layers) > 1 and sum(layers) == pytest.approx(line["curvature/trace"])


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_all_instruments_together_resume_exactly(tmp_path, model):
    noise = ["data.noise=poisson"] * model.startswith("vq")
    check_contract(
        [*MODELS[model](tmp_path), *EVERYTHING, *noise, "trainer.accumulate_grad_batches=2"],
        tmp_path,
        OWN.get(model, []),
    )


@pytest.mark.slow
def test_the_first_order_instruments_resume_exactly_with_two_optimizers(tmp_path):
    check_contract([*FAMILIES["vqgan"](tmp_path), "callbacks=[default,ema,gradient_noise,quantization]"], tmp_path)


@pytest.mark.slow
def test_all_instruments_resume_exactly_under_ddp_and_send_few_bytes(tmp_path, monkeypatch):
    sent, all_gather = [], dist.all_gather
    monkeypatch.setattr(
        dist, "all_gather", lambda *args, **options: (sent.append(args[1]), all_gather(*args, **options))[1]
    )
    check_contract([*FAMILIES["vqvae"](tmp_path), *EVERYTHING, "trainer=ddp", "trainer.accelerator=cpu"], tmp_path)
    count = sum(weight.numel() for weight in checkpoint("alone")["callbacks"]["WeightAverage"].values())
    assert {message.nbytes for message in sent} == {math.ceil(count / 2) + 4 * math.ceil(count / 512)}
    assert logged("alone", "quantization/bytes")[2] == sent[0].nbytes


@pytest.mark.slow
def test_the_weight_average_has_its_closed_form_and_is_what_is_used(lehr, tiny):
    steps = []
    for step in range(4):
        lehr("train", *tiny, f"trainer.max_steps={step}", "optimizer.lr=0.3", f"run_dir=plain{step}")
        steps.append(weights(f"plain{step}")["entities.weight"])
    lehr(
        "train", *tiny, "trainer.max_steps=3", "optimizer.lr=0.3", "callbacks=[default,ema]", "callbacks.ema.decay=0.8"
    )
    expected = 0.8**3 * steps[0] + sum(0.2 * 0.8 ** (3 - step) * steps[step] for step in (1, 2, 3))
    lehr("export", "run", "out=out")
    torch.testing.assert_close(torch.from_numpy(np.load("out/entities.npy")), expected)
    assert checkpoint()["callbacks"]["WeightAverage"]["entities.weight"].equal(steps[3])
    assert (
        lehr("eval", "run", "split=val", "--json").json()["val/mr"]
        == logged(key="val/mr")[3]
        != logged("plain3", "val/mr")[3]
    )


@pytest.mark.slow
def test_gradient_noise_has_its_scheduled_variance(lehr, tiny):
    common = [*tiny, "model.dim=500", "optimizer=sgd", "optimizer.lr=1", "callbacks=[default,gradient_noise]"]
    lehr("train", *common, "trainer.max_steps=0", "run_dir=start")
    noise = ["callbacks.gradient_noise.std=0.4", "callbacks.gradient_noise.max_norm=1e-6"]
    lehr("train", *common, *noise, "schedule@schedules.gradient_noise_std=linear", "trainer.max_steps=2")
    moved = weights()["entities.weight"] - weights("start")["entities.weight"]
    assert moved.var() == pytest.approx(0.4**2 + 0.2**2, rel=0.04) and abs(moved.mean()) < 0.015


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("count", [1, 16, 21])
def test_quantization_is_unbiased_at_every_size(bits, count):
    values = torch.randn(count) * (torch.arange(count) // 8 != 1)  # the second bucket is all zero
    draws = torch.stack([decode(encode(values, bits, 8), count, bits, 8) for _ in range(1500)])
    spacing = values.abs().max() / (2 ** (bits - 1) - 1)
    assert (draws.mean(0) - values).abs().max() < 0.05 * spacing and (draws - values).abs().max() <= spacing
    assert not draws[:, 8:16].any()
    assert encode(values, bits, 8).nbytes == math.ceil(count * bits / 8) + 4 * math.ceil(count / 8)


@pytest.mark.parametrize(
    "option", ["callbacks=curvature", "callbacks=gradient_noise", "callbacks=quantization", "optimizer=adahessian"]
)
def test_a_pairing_that_cannot_work_is_refused(lehr, tiny, option):
    assert "model.sparse=false" in lehr.refuses("train", *tiny, "model.sparse=true", option)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_a_run_merged_with_itself_is_unchanged(lehr, tmp_path, model):
    lehr("train", *flags(model), *MODELS[model](tmp_path), "trainer.max_steps=2", "logger=none", "run_dir=run")
    lehr("average", *flags(model), "run", "run", "run", "out=new")
    torch.testing.assert_close(weights("new", "best"), weights(name="best"), rtol=0, atol=0)
    assert record("new")["metrics"] == record()["metrics"]


@pytest.mark.slow
def test_mean_crossover_and_mismatches(lehr, tiny):
    for seed in (0, 1):
        lehr("train", *tiny, "model.dim=100", f"seed={seed}", f"run_dir={seed}")
    one, other = (weights(run, "best")["entities.weight"] for run in "01")
    lehr("average", "0", "1", "out=mean")
    lehr("average", "0", "1", "out=cross", "method=crossover")
    torch.testing.assert_close(weights("mean")["entities.weight"], (one + other) / 2)
    cross = weights("cross")["entities.weight"]
    assert ((cross == one) | (cross == other)).all() and (cross == one).float().mean() == pytest.approx(0.5, abs=0.04)
    lehr("resume", "mean", "trainer.max_steps=1")
    assert (weights("mean")["entities.weight"] - (one + other) / 2).abs().max() == pytest.approx(0.005, rel=0.01)

    assert "exists" in lehr.refuses("average", "0", "1", "out=mean")
    lehr("train", *tiny, "model.dim=100", "model.p=2", "run_dir=l2")
    assert "model.p is 1 in 0, but 2 in l2" in lehr.refuses("average", "0", "l2", "out=x")
    Path("renamed.tsv").write_text(write_graph(Path("renamed.tsv")).read_text().replace("r0", "r9"))
    lehr("train", *tiny, "model.dim=100", "data.path=renamed.tsv", "run_dir=renamed")
    assert "different vocabularies" in lehr.refuses("average", "0", "renamed", "out=x") and not Path("x").exists()
