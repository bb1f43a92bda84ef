import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
from PIL import Image

from families import FAMILIES
from lehr.tasks.image import VQVAE, Images, VQTransformer, measures
from lehr.tasks.image.codes import CodeBatch
from lehr.tasks.image.prior import corrupt_codes
from lehr.tasks.image.sampling import Sampling
from support import checkpoint, record, write_shapes

IMAGES = Images(1, 8, ["a", "b", "c", "d", "e"], 3, True, "")
CONDITIONS = {
    "none": lambda n: torch.zeros(n, dtype=torch.int64),
    "class": lambda n: torch.randint(5, (n,)),
    "vector": lambda n: torch.randn(n, 3),
    **dict.fromkeys(("paired", "masked", "low_resolution"), lambda n: torch.randint(3, (n, 4))),
}


def model_for(kind, **options):
    model = VQTransformer(
        IMAGES, VQVAE(IMAGES, codebook_size=3, width=2), layers=2, width=8, heads=2, condition=kind, **options
    )
    for weight in model.parameters():
        weight.data.normal_(0, 0.7)
    return model.eval().requires_grad_(False)


def logits_of(model, condition, codes, dropped=False):
    return model.prior(model.prefix(condition, torch.full((len(codes),), dropped)), codes[:, :-1])


@pytest.mark.parametrize("kind", CONDITIONS)
def test_the_logits_of_a_code_depend_on_the_condition_and_on_earlier_codes_alone(kind):
    model, condition, codes = model_for(kind), CONDITIONS[kind](6), torch.randint(3, (6, 4))
    logits = logits_of(model, condition, codes)
    assert logits.shape == (6, 4, 3)
    for place in range(4):
        changed = codes.clone()
        changed[:, place] = (codes[:, place] + 1) % 3
        differs = (logits_of(model, condition, changed) != logits).any(2).any(0)
        assert differs.tolist() == [later > place for later in range(4)]
    assert (logits_of(model, condition.roll(1, 0), codes)[:, 0] != logits[:, 0]).any() == (kind != "none")
    assert logits_of(model, condition.roll(1, 0), codes, True).equal(logits_of(model, condition, codes, True))


@pytest.mark.parametrize("pkeep", [0, 0.7, 1])
def test_the_kept_fraction(pkeep):
    corrupted = corrupt_codes(torch.zeros(200_000, dtype=torch.int64), pkeep, 4)
    expected = torch.tensor([pkeep, 0, 0, 0]) + (1 - pkeep) / 4
    torch.testing.assert_close(corrupted.bincount(minlength=4) / 200_000, expected, atol=0.004, rtol=0)


def test_pkeep_corrupts_the_inputs_alone_and_in_training_alone():
    model = model_for("paired", pkeep=0.0, condition_dropout=0.0)
    batch, seen = CodeBatch(torch.zeros(50, 4, dtype=torch.int64), CONDITIONS["paired"](50), torch.empty(0)), []
    model.prior.register_forward_hook(lambda _, inputs, logits: seen.append((*inputs, logits)))
    loss = model.train().losses(batch)["loss"]
    assert not model.first_stage.training
    model.eval().tally(batch)
    (prefix, inputs, logits), (_, clean, _) = seen
    assert inputs.any() and not clean.any() and prefix.equal(model.prefix(batch.condition))
    torch.testing.assert_close(loss, -logits.log_softmax(2)[..., 0].mean())


@pytest.mark.parametrize("kind", CONDITIONS)
@pytest.mark.parametrize(("guidance", "given"), [(1, 0), (3, 2)])
def test_cached_decoding_equals_uncached(kind, guidance, given):
    model, condition, codes = model_for(kind), CONDITIONS[kind](20), torch.randint(3, (20, 4))
    how = Sampling(guidance=guidance)
    torch.manual_seed(1)
    cached = model.generate(condition, how, codes[:, :given])
    torch.manual_seed(1)
    for place in range(given, 4):
        with_it, without = (logits_of(model, condition, codes, dropped)[:, place] for dropped in (False, True))
        codes[:, place] = how.draw(without + guidance * (with_it - without))
    assert cached.equal(codes)


@pytest.mark.parametrize("guidance", [1, 2])
def test_a_wide_beam_finds_the_likeliest_sequence(guidance):
    model, every = model_for("class"), torch.tensor([*itertools.product(range(3), repeat=4)])
    best = []
    for label in range(5):
        with_it, without = (logits_of(model, torch.full((81,), label), every, dropped) for dropped in (False, True))
        scores = torch.lerp(without, with_it, guidance).log_softmax(2).gather(2, every[..., None]).sum((1, 2))
        best.append(every[scores.argmax()])
    assert model.generate(torch.arange(5), Sampling(beams=27, guidance=guidance)).equal(torch.stack(best))


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        (Sampling(), [0.2, 0.5, 0.3]),
        (Sampling(temperature=0), [0, 1, 0]),
        (Sampling(temperature=1e-40), [0, 1, 0]),
        (Sampling(temperature=0.5), [4 / 38, 25 / 38, 9 / 38]),
        (Sampling(top_k=2), [0, 5 / 8, 3 / 8]),
        (Sampling(top_k=99), [0.2, 0.5, 0.3]),
        (Sampling(top_p=0.6), [0, 5 / 8, 3 / 8]),
        (Sampling(top_p=0.01), [0, 1, 0]),
        (Sampling(top_k=2, top_p=0.6), [0, 1, 0]),
    ],
)
def test_draws_follow_the_filtered_distribution(how, expected):
    shares = how.draw(torch.tensor([0.2, 0.5, 0.3]).log().expand(50_000, 3)).bincount(minlength=3) / 50_000
    assert shares.tolist() == pytest.approx(expected, abs=0.008) and (shares == 0).tolist() == [
        p == 0 for p in expected
    ]


def test_the_counting_baseline_by_hand():
    baseline = measures.CountingBaseline(codebook_size=2, side=2)
    baseline.add(torch.tensor([[0, 0, 1, 1], [0, 1, 1, 0]]))
    # The last code, 1: once of twice at its place; once of twice after a 1 to its left; 3 of 3 times below a 0.
    assert baseline.losses(torch.tensor([[0, 0, 1, 1]]))[0, 3].neg().exp() == pytest.approx(
        (1.5 / 3 + 1.5 / 3 + 3.5 / 4) / 3
    )


def test_the_frechet_distance_equals_scipys():
    sets = torch.rand(300, 1, 3, 3), torch.rand(200, 1, 3, 3).cumsum(2)
    (mean_a, a), (mean_b, b) = (
        (x.mean(0), np.cov(x.T, bias=True)) for x in (s.flatten(1).double().numpy() for s in sets)
    )
    expected = ((mean_a - mean_b) ** 2).sum() + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    assert measures.frechet_distance(*map(measures.pixel_moments, sets)) == pytest.approx(expected)


@pytest.fixture
def small(tmp_path):
    return [*FAMILIES["vq_transformer"](tmp_path), "trainer.max_steps=3", "logger=none", "run_dir=run"]


@pytest.mark.slow
def test_a_named_first_stage_is_copied_frozen_and_encoded_once(lehr, small, tmp_path, monkeypatch):
    lehr("train", *FAMILIES["vqvae"](tmp_path), "trainer.max_steps=3", "logger=none", "run_dir=stage")
    weights = checkpoint("stage", "best")["state_dict"]
    named = [*(key for key in small if not key.startswith("first_stage.")), "model.first_stage=stage"]
    assert "would do nothing" in lehr.refuses("train", *named, "first_stage.model.width=3")
    assert "does not fit" in lehr.refuses("train", *named, "data.size=16")
    lehr("train", *named)
    assert "is a vq_transformer run" in lehr.refuses("train", *named, "model.first_stage=run", "run_dir=run2")
    shutil.rmtree("stage")
    monkeypatch.setattr(VQVAE, "encode", None)
    lehr("train", *named)
    shutil.rmtree("run/checkpoints")
    lehr("resume", "run", "trainer.max_steps=5")
    torch.testing.assert_close(
        {name: checkpoint()["state_dict"][f"first_stage.{name}"] for name in weights}, dict(weights)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "argument"),
    [
        ("none", "top_p=0.9"),
        ("paired", "source=in.png"),
        ("masked", "source=in.png"),
        ("low_resolution", "source=in.png"),
        ("vector", "vector=[1,0.5]"),
    ],
)
def test_each_condition_trains_and_predicts(lehr, small, kind, argument):
    write_shapes("shapes.npz", vectors=np.eye(40, 2), sources=np.zeros((40, 5, 5)))
    lehr("train", *small, f"model.condition={kind}")
    Image.new("L", (8, 8)).save("in.png")
    assert len(lehr("predict", "run", "n=3", argument, "--json").json()) == 3
    assert "does not apply" in lehr.refuses("predict", "run", "label=lying")


@pytest.mark.slow
def test_samples_are_of_the_class_asked_for_and_repeat_by_seed(lehr, small):
    stage = ["first_stage.model.width=16", "first_stage.trainer.max_steps=150", "first_stage.optimizer.lr=0.01"]
    lehr(
        "train",
        *small,
        *stage,
        "trainer.max_steps=200",
        "model.width=32",
        "model.pkeep=1",
        "model.dropout=0",
        "optimizer.lr=0.01",
    )
    assert record()["metrics"].keys() >= {"test/loss", "test/baseline_loss", "test/pixel_frechet_distance"}
    for label, axis in (("lying", 1), ("standing", 0)):
        lehr("predict", "run", "n=1", f"label={label}", "temperature=0", "out=one.png")
        picture = np.asarray(Image.open("one.png").convert("L"), float)
        assert picture.std(axis).mean() < picture.std(1 - axis).mean() / 2
    first, again, other = (lehr("predict", "run", f"seed={seed}", "--json").json() for seed in (1, 1, 2))
    assert first == again != other
    halves = {tuple(row["codes"][:2]) for row in lehr("predict", "run", "complete=one.png", "--json").json()}
    assert len(halves) == 1
    assert "Did you mean lying" in lehr.refuses("predict", "run", "label=lyng")
    lehr("export", "run", "out=out")
    assert json.loads(Path("out/config.json").read_text())["classes"] == ["lying", "standing"]


@pytest.mark.slow
def test_bad_input(lehr, small):
    assert "model.pkeep=1.5" in lehr.refuses("train", *small, "model.pkeep=1.5")
    assert "reaches model.pkeep=" in lehr.refuses(
        "train", *small, "schedule@schedules.pkeep=linear", "schedules.pkeep.finish=2"
    )
    assert "in first_stage, model.widht" in lehr.refuses("train", *small, "first_stage.model.widht=3")
    assert "multiple of" in lehr.refuses("train", *small, "data.size=10")
    np.savez("shapes.npz", images=np.zeros((9, 8, 8)))
    assert "no labels" in lehr.refuses("train", *small, "model.condition=class")
    assert "no vectors" in lehr.refuses("train", *small, "model.condition=vector")
