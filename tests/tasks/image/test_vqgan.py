from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import lehr as library
from families import FAMILIES
from lehr.tasks.image import VQGAN, Images, features
from lehr.tasks.image.store import Batch
from lehr.testing import check_contract
from support import checkpoint, logged, record

IMAGES = Images(3, 8, [], 0, False, "")
QUICK = ["logger=none", "trainer=cpu", "trainer.log_every_n_steps=1"]


def train(family, *more):
    return library.train(*FAMILIES[family](Path.cwd()), *QUICK, *more)


def test_both_gradients_are_those_of_the_papers_two_losses():
    torch.manual_seed(0)
    sizes = {"width": 4, "codebook_size": 8, "quantizer": "gradient", "discriminator_width": 3}
    model, images = VQGAN(IMAGES, perceptual_weight=0.5, adversarial_start=0, **sizes), torch.rand(5, 3, 8, 8)
    images[0], model.decoder[-1].bias.data[0] = 0, -0.6  # so that some pixels overshoot, rightly or not
    found = model.losses(Batch(images, *[torch.empty(0)] * 3, images))
    (found["loss"] + found["discriminator"]).backward()

    quantized = model._quantize(images)
    decoded = model._paint(quantized.vectors)
    errors = (decoded - images).abs().where((images > 0) | (decoded > 0), 0)
    assert 0 < (errors == 0).sum() < (decoded < 0).sum()
    decoded = decoded.clamp(0, 1)
    made, real = model.discriminator(decoded), model.discriminator(images)
    units = [[each / (each.square().sum(1, True) + 1e-6).sqrt() for each in maps[:-1]] for maps in (made, real)]
    perceptual = sum((one - other).square().sum(1).mean() for one, other in zip(*units, strict=True)) / 3
    reconstruction, adversarial = errors.mean() + 0.5 * perceptual, -made[-1].mean()
    last = model.decoder[-1].weight
    norms = [torch.autograd.grad(each, last, retain_graph=True)[0].norm() for each in (reconstruction, adversarial)]
    loss = reconstruction + 0.8 * norms[0] / (norms[1] + 1e-4) * adversarial
    loss = loss + quantized.codebook_loss + 0.25 * quantized.commitment_loss
    hinge = ((1 - real[-1]).relu().mean() + (1 + model.discriminator(decoded.detach())[-1]).relu().mean()) / 2

    torch.testing.assert_close([found["loss"], found["discriminator"]], [loss, hinge])
    for name, weight in model.named_parameters():
        own = hinge if name.startswith("discriminator.") else loss
        torch.testing.assert_close(weight.grad, torch.autograd.grad(own, weight, retain_graph=True)[0], msg=name)


@pytest.mark.parametrize(("overfitted", "different"), [(0, 3), (1, 1)])
def test_each_step_has_its_own_draws_unless_one_batch_is_overfitted(monkeypatch, undrawn, overfitted, different):
    draws, losses = set(), VQGAN.losses

    def drawing(self, batch):
        if self.training:
            draws.add(torch.rand(()).item())
        return losses(self, batch)

    monkeypatch.setattr(VQGAN, "losses", drawing)
    train("vqgan", f"trainer.overfit_batches={overfitted}", "trainer.max_steps=3", "run_dir=run")
    assert len(draws) == different


@pytest.mark.slow
def test_a_batch_is_one_step_and_the_discriminator_joins_when_it_is_told():
    train("vqgan", "model.adversarial_start=3", "trainer.max_epochs=2", "run_dir=run")
    steps = record()["step"]
    assert steps == len(logged(key="train/loss")) and steps < 12 and logged(key="schedule/lr")[steps] > 0
    assert list(logged(key="train/discriminator")) == list(range(4, steps + 1))
    counts = [int(next(iter(each["state"].values()))["step"]) for each in checkpoint()["optimizer_states"]]
    assert counts == [steps, steps - 3]


@pytest.mark.slow
def test_it_resumes_exactly_with_a_classifiers_features_and_a_scheduled_weight(tmp_path):
    train("image_classifier", "trainer.max_steps=2", "run_dir=features")
    schedule = ["schedule@schedules.adversarial_weight=linear", "schedules.adversarial_weight.finish=0.1"]
    keys = ["model.perceptual=features", "model.adversarial_start=5", *schedule]
    check_contract([*FAMILIES["vqgan"](tmp_path), *keys], tmp_path)
    assert min(logged("alone", "train/perceptual").values()) > 0


@pytest.mark.slow
@pytest.mark.parametrize("family", ["vq_transformer", "maskgit"])
def test_it_is_a_first_stage_that_needs_its_features_no_more(lehr, family):
    train("image_classifier", "trainer.max_steps=2", "run_dir=features")
    stage = train("vqgan", "model.perceptual=features", "trainer.max_steps=3", "run_dir=stage")
    Path("features").rename("gone")
    features.load.cache_clear()
    assert stage.evaluate() == {name: value for name, value in stage.metrics.items() if name.startswith("test/")}
    keys = [key for key in FAMILIES[family](Path.cwd()) if not key.startswith("first_stage.")]
    run = library.train(*keys, *QUICK, "model.first_stage=stage", "trainer.max_steps=2", "run_dir=run")
    torch.testing.assert_close(run.model().first_stage.state_dict(), stage.model().state_dict())
    assert type(type(run.model()).load_from_checkpoint("run/checkpoints/best.ckpt").first_stage) is VQGAN
    for name in ("stage", "run"):
        lehr("export", name, f"out={name}-export")
        assert not any("discriminator" in key for key in load_file(f"{name}-export/model.safetensors"))


@pytest.mark.slow
def test_a_run_that_ends_before_its_discriminator_says_so_and_robustness_takes_psnr(lehr):
    keys = [*FAMILIES["vqgan"](Path.cwd()), *QUICK, "model.adversarial_start=2", "trainer.max_steps=2", "run_dir=run"]
    assert "no discriminator" in lehr("train", *keys).err
    lehr("eval", "run", "robustness=noisy")
    assert Path("noisy/curves.csv").read_text().startswith("noise,level,psnr")


@pytest.mark.parametrize("key", ["trainer.accumulate_grad_batches=2", "optimizer=adahessian"])
def test_what_two_optimizers_cannot_do_is_refused(lehr, key):
    assert key.partition("=")[0] in lehr.refuses("train", *FAMILIES["vqgan"](Path.cwd()), *QUICK, key)
