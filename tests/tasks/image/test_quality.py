import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from scipy.spatial.distance import cdist
from torchmetrics.image.fid import FrechetInceptionDistance

import lehr as library
from families import FAMILIES
from lehr.files import hub
from lehr.tasks.image import features, measures
from lehr.tasks.image.resnet import DEPTHS, ResNet
from support import record, write_shapes

QUICK = ["logger=none", "trainer=cpu", "trainer.max_steps=3"]


def train(family, *more):
    return library.train(*FAMILIES[family](Path.cwd()), *QUICK, "data.test_fraction=0.3", *more)


def write_dinov2(folder="dino"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 98}
    peer = transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).eval().requires_grad_(False)
    for weight in peer.parameters():
        weight.normal_(0, 0.3)
    peer.save_pretrained(folder)
    return peer


def test_the_distance_is_that_of_torchmetrics():
    class Given(torch.nn.Identity):
        num_features = 6

    torch.manual_seed(0)
    real, made = torch.randn(80, 6).double(), torch.randn(50, 6).double() @ torch.randn(6, 6).double() + 1
    peer = FrechetInceptionDistance(Given())
    peer.update(real, real=True)
    peer.update(made, real=False)
    assert measures.feature_distance(real, made) == pytest.approx(float(peer.compute()), rel=1e-7)
    assert measures.feature_distance(real, real) == pytest.approx(0, abs=1e-9)


def test_precision_and_recall_follow_their_definition_and_tell_a_lost_mode():
    torch.manual_seed(0)
    real = torch.randn(600, 3).double() + 20 * (torch.arange(600)[:, None] % 2)
    made = torch.randn(700, 3).double()
    radii = np.sort(cdist(real, real), axis=1)[:, 3]
    assert measures.coverage(made, by=real) == pytest.approx((cdist(made, real) <= radii).any(1).mean())
    assert measures.coverage(made, by=real) > 0.9 and 0.45 < measures.coverage(real, by=made) <= 0.5


def test_the_discriminant_gives_the_true_posterior_of_gaussian_classes():
    torch.manual_seed(0)
    means, mixing = torch.tensor([[0.0, 0], [2, 0], [0, 2]]).double(), torch.tensor([[1, 0.5], [0, 1]]).double()
    labels = torch.tensor([0, 0, 1, 2]).repeat(20_000)
    points = means[labels] + torch.randn(len(labels), 2).double() @ mixing
    truth = torch.distributions.MultivariateNormal(means, mixing.T @ mixing).log_prob(points[:50, None])
    found = torch.nn.functional.linear(points[:50], *measures.linear_discriminant(points, labels, 3))
    posterior = (truth + torch.tensor([0.5, 0.25, 0.25]).log()).softmax(1)
    torch.testing.assert_close(found.softmax(1), posterior, atol=0.02, rtol=0)


def test_dinov2_gives_the_features_of_transformers():
    peer, images = write_dinov2(), torch.rand(3, 3, 28, 28)
    scaled = torch.nn.functional.interpolate(images, 56, mode="bicubic", antialias=True)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    theirs, ours = (
        peer((scaled - mean) / deviation, output_hidden_states=True),
        features.load(features.pinned("dino"), 28),
    )
    torch.testing.assert_close(ours.embed(images), theirs.pooler_output, atol=1e-4, rtol=0)
    torch.testing.assert_close(ours.maps(images)[1].flatten(2).mT, theirs.hidden_states[2][:, 1:], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", DEPTHS)
def test_a_resnet_gives_the_features_of_transformers(name):
    config = transformers.ResNetConfig(layer_type="basic", depths=DEPTHS[name], hidden_sizes=[64, 128, 256, 512])
    peer, images = transformers.ResNetModel(config).requires_grad_(False), torch.randn(4, 3, 40, 40)
    peer(images)  # for statistics that are not the first ones

    def renamed(key):
        *place, kind, last = key.split(".")
        part = {"convolution": "conv", "normalization": "bn"}[kind]
        if place[0] == "embedder":
            return f"{part}1.{last}"
        inner = f"downsample.{int(part == 'bn')}" if place[5] == "shortcut" else f"{part}{int(place[6]) + 1}"
        return f"layer{int(place[2]) + 1}.{place[4]}.{inner}.{last}"

    ours = ResNet(DEPTHS[name], {renamed(key): each for key, each in peer.eval().state_dict().items()}).eval()
    torch.testing.assert_close(ours.embed(images), peer(images).pooler_output.flatten(1), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_runs_figures_are_those_of_its_judges_features():
    judge = train("image_classifier", "run_dir=judge").model().requires_grad_(False)
    run = train("vqvae", "model.judge=judge", "data.eval_batch_size=5", "model.test_samples=6", "run_dir=run")
    batch = run.datamodule().splits.test[torch.arange(0, 12, 2)]  # spread evenly over the twelve
    made = run.model().requires_grad_(False)(batch.images)
    distance = measures.feature_distance(judge.network.embed(batch.images), judge.network.embed(made))
    assert run.metrics["test/feature_distance"] == pytest.approx(distance, rel=1e-3)
    for name, images in (("class_agreement", made), ("real_class_agreement", batch.images)):
        assert run.metrics[f"test/{name}"] == pytest.approx(float((judge(images).argmax(1) == batch.labels).sum()) / 6)
    (row,) = csv.DictReader(Path("run/media/quality.csv").read_text().splitlines())
    assert row["network"].startswith(f"{Path.cwd() / 'judge'}@") and float(row["feature_samples"]) == 6
    assert "val/feature_distance" not in run.metrics


@pytest.mark.slow
@pytest.mark.parametrize("family", ["vq_transformer", "maskgit"])
def test_a_published_judge_learns_the_classes_and_can_choose_the_checkpoint(lehr, family):
    write_dinov2()
    run = train(family, "model.judge=dino", "model.val_samples=2", "monitor.metric=val/feature_distance", "run_dir=run")
    assert run.metrics["val/feature_samples"] == 2 and run.metrics["test/feature_samples"] == 12
    assert 0 <= run.metrics["test/class_agreement"] <= 1 and Path("run/media/nearest.png").exists()
    again = lehr("eval", "run", "--json").json()
    assert again["test/feature_distance"] == pytest.approx(run.metrics["test/feature_distance"])
    shutil.rmtree("dino")
    features.load.cache_clear()
    assert len(lehr("predict", "run", "n=2", "--json").json()) == 2
    assert "no longer there" in lehr.refuses("eval", "run")


@pytest.mark.slow
def test_a_report_compares_like_with_like(lehr):
    write_dinov2()
    for name, keys in {"a": ["seed=1"], "b": ["seed=2"], "c": ["model.test_samples=6"]}.items():
        train("vqvae", "model.judge=dino", *keys, f"run_dir=runs/{name}")
    train("image_classifier", "run_dir=judge")
    train("vqvae", "model.judge=judge", "seed=3", "run_dir=runs/d")
    assert sorted(group["n"] for group in lehr("report", "runs", "--json").json()) == [1, 1, 2]
    report = lehr("report", "runs").out
    assert report.count("judged by") == 3 and report.count("on 12 images") == 2


@pytest.mark.slow
def test_the_nearest_training_image_of_a_copy_is_its_original():
    images = train("vqvae").datamodule().splits.train
    copies = images[torch.tensor([7, 2])].images
    assert measures.nearest_images(copies + 0.001, images).equal(copies)


@pytest.mark.slow
def test_a_judge_that_cannot_serve_is_refused_before_training(lehr):
    def refusal(*keys):
        return lehr.refuses("train", *FAMILIES["vqvae"](Path.cwd()), *QUICK, *keys, "run_dir=never")

    train("vqvae", "run_dir=other")
    assert "not a run of model=image_classifier" in refusal("model.judge=other")
    write_dinov2()
    assert "do nothing" in refusal("model.judge=dino", "model.test_samples=0")
    assert "do nothing" in refusal("model.val_samples=4")
    save_file({"weight": torch.ones(1)}, "dino/model.safetensors")
    assert "do not fit" in refusal("model.judge=dino")
    Path("dino/model.safetensors").write_text("cut")
    assert "cannot read" in refusal("model.judge=dino")
    Path("dino/config.json").write_text(json.dumps({"model_type": "bert"}))
    assert "cannot take features" in refusal("model.judge=dino") and not Path("never").exists()


@pytest.mark.slow
def test_a_judge_that_has_changed_is_not_taken_for_the_old_one(lehr):
    train("image_classifier", "run_dir=judge")
    train("vqvae", "model.judge=judge", "run_dir=run")
    shutil.rmtree("judge")
    train("image_classifier", "seed=5", "run_dir=judge")
    features.load.cache_clear()
    assert "have changed" in lehr.refuses("eval", "run")
    assert "test/feature_distance" in lehr("eval", "run", "model.judge=judge", "--json").json()
    assert "another config" in lehr.refuses("resume", "run", "trainer.max_steps=5", "model.judge=judge")


@pytest.mark.slow
def test_a_judge_may_move_and_keeps_its_best_checkpoint(lehr):
    write_dinov2()
    keys = ["model.judge=dino", "model.val_samples=2", "monitor.metric=val/feature_distance"]
    assert "monitor.mode=min" in lehr.refuses("train", *FAMILIES["vqvae"](Path.cwd()), *keys)
    train("vqvae", *keys, "monitor.mode=min", "run_dir=run")
    Path("dino").rename("moved")
    assert "judged by" in lehr("resume", "run", "trainer.max_steps=5", "model.judge=moved").err
    assert record()["step"] == 5 and record()["metrics"]["val/feature_samples"] == 2


@pytest.mark.slow
def test_a_sweep_that_is_given_another_judge_says_that_finished_runs_keep_theirs(lehr):
    write_dinov2()
    sweep = ["train", "-m", *FAMILIES["vqvae"](Path.cwd()), *QUICK, "data.test_fraction=0.3", "seed=1", "run_dir=sweep"]
    lehr(*sweep, "model.judge=dino")
    assert "Finished runs keep" not in lehr(*sweep, "model.judge=dino").err
    assert f"Finished runs keep model.judge={Path('dino').absolute()}@" in lehr(*sweep, "model.judge=null").err
    shutil.copytree("dino", "other/dino")
    assert "Finished runs keep" in lehr(*sweep, "model.judge=other/dino").err


@pytest.mark.slow
def test_without_the_hub_a_run_trains_and_says_what_it_lacks(lehr, monkeypatch):
    def unreachable(*_):
        raise hub.NoAnswer("cannot reach the hub.")

    monkeypatch.setattr(hub.Source, "_first_of", unreachable)
    said = lehr("train", *FAMILIES["vqvae"](Path.cwd()), *QUICK, "model.judge=some/network", "run_dir=run")
    assert "no feature_distance" in said.err and "test/psnr" in record()["metrics"]
    data = ["data=images", f"data.path={write_shapes('shapes.npz')}"]
    assert "cannot reach" in lehr.refuses("train", "model=vqgan", *data, "model.perceptual=some/network")
