import csv
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import lehr as library
from families import FAMILIES
from lehr.tasks.image import VQVAE, Images, MaskGIT, conditions
from lehr.tasks.image.codes import CodeBatch
from lehr.tasks.image.unmasking import Unmasking, left_masked

IMAGES, MASK = Images(1, 8, ["a", "b"], 3, True, ""), 3
QUICK = ["logger=none", "trainer=cpu", "trainer.max_steps=2"]


def model_for(kind="class", **options):
    torch.manual_seed(0)
    model = MaskGIT(
        IMAGES, VQVAE(IMAGES, codebook_size=3, width=2), layers=2, width=8, heads=2, condition=kind, **options
    )
    for weight in model.parameters():
        weight.data.normal_(0, 0.7)
    return model.eval().requires_grad_(False)


def log_chance(model, codes, order):
    """Of drawing these codes one at a time in this order."""
    known, total = torch.full((1, 4), MASK), 0.0
    for place in order:
        total += float(model(known, torch.tensor([0]))[0, place].log_softmax(0)[codes[place]])
        known[0, place] = codes[place]
    return total


def pixels(path):
    return np.asarray(Image.open(path).convert("L"))


def test_the_masked_share_falls_as_a_cosine():
    assert left_masked(256, 8) == [math.floor(256 * math.cos(math.pi * step / 16)) for step in range(1, 9)]
    assert left_masked(3, 8) == [2, 1, 0] and left_masked(49, 1) == [0]


@pytest.mark.parametrize("rate", [0.3, 0.64, 1])
def test_training_masks_the_share_that_it_is_told(rate):
    images, seen = Images(1, 64, [], 0, False, ""), []
    model = MaskGIT(images, VQVAE(images, codebook_size=3, width=2), layers=1, width=2, heads=1, mask_rate=rate)
    model.prior.codes.register_forward_pre_hook(lambda _, given: seen.append(given[0] == MASK))
    torch.manual_seed(0)
    model.losses(CodeBatch(torch.zeros(500, 256).long(), torch.zeros(500), torch.empty(0)))
    assert float(seen[0].float().mean()) == pytest.approx(rate, abs=0.03) and seen[0].any(1).all()


def test_the_reported_loss_is_that_of_coding_in_a_random_order():
    model, codes = model_for(), [2, 0, 1, 0]
    exact = -np.mean([log_chance(model, codes, order) for order in itertools.permutations(range(4))])
    found = model.summed_loss(torch.tensor(codes).expand(20_000, -1), torch.zeros(20_000).long()) / 20_000
    assert float(found) == pytest.approx(exact, rel=0.015)


@pytest.mark.slow
def test_with_a_pass_for_each_code_and_much_noise_samples_follow_the_model():
    model, grids = model_for(), list(itertools.product(range(3), repeat=4))
    orders = list(itertools.permutations(range(4)))
    exact = torch.tensor([np.mean([math.exp(log_chance(model, grid, order)) for order in orders]) for grid in grids])
    drawn = model.generate(torch.zeros(30_000).long(), Unmasking(passes=50, noise=1e4))
    shares = (drawn @ torch.tensor([27, 9, 3, 1])).bincount(minlength=81) / 30_000
    torch.testing.assert_close(shares.double(), exact, atol=0.008, rtol=0)


@pytest.mark.parametrize("guidance", [1, 2.5])
def test_greedy_passes_keep_the_surest_codes_as_a_plain_loop_does(guidance):
    model, label, codes = model_for(), torch.tensor([1]), torch.tensor([[MASK, 1, MASK, MASK]])
    found = model.generate(label, Unmasking(temperature=0, guidance=guidance), codes)
    while (codes == MASK).any():
        blank = model.prior(model.prefix(label, torch.tensor([True])), codes)
        chances, best = (blank + guidance * (model(codes, label) - blank))[0].softmax(1).max(1)
        place = chances.where(codes[0] == MASK, -1).argmax()
        codes[0, place] = best[place]
    assert found.equal(codes)


@pytest.mark.slow
def test_a_region_is_filled_whatever_was_in_it_and_the_rest_stays(lehr):
    library.train(*FAMILIES["maskgit"](Path.cwd()), *QUICK, "run_dir=run")
    image, hole = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8), np.zeros((8, 8), bool)
    hole[1:3, 2:7] = True
    for name, array in {"image": image, "painted": np.where(hole, 255, image), "mask": hole}.items():
        Image.fromarray(array).save(f"{name}.png")
    Image.fromarray(hole.astype(np.uint8)).save("ones.png")
    (row,) = lehr("predict", "run", "image=image.png", "mask=mask.png", "out=filled.png", "--json").json()
    assert (pixels("filled.png") == image)[~hole].all() and (pixels("filled.png") != image)[hole].any()
    assert lehr("predict", "run", "image=painted.png", "mask=ones.png", "out=again.png", "--json").json() == [row]
    assert (pixels("again.png") == pixels("filled.png")).all()

    Image.new("L", (8, 8)).save("black.png")
    Image.new("L", (9, 8), 255).save("wide.png")
    for keys, cause in {"mask=black.png": "no white", "mask=wide.png": "9 × 8", "n=1": "go together"}.items():
        assert cause in lehr.refuses("predict", "run", "image=image.png", keys)
    assert "is an input" in lehr.refuses("predict", "run", "image=image.png", "mask=mask.png", "out=mask.png")


@pytest.mark.slow
@pytest.mark.parametrize("family", ["vq_transformer", "maskgit"])
def test_samples_go_into_single_files_and_codes_are_printed_on_request(lehr, family):
    run = library.train(*FAMILIES[family](Path.cwd()), *QUICK, "run_dir=run")
    rows = lehr("predict", "run", "n=300", "out=many", "--json").json()
    listed = list(csv.DictReader(Path("many/samples.csv").read_text().splitlines()))
    assert listed == [{"file": row["file"], "label": row["label"]} for row in rows]
    assert len(list(Path("many").glob("*.png"))) == 300
    decoded = run.model().first_stage.decode(torch.tensor([rows[299]["codes"]]))[0, 0].detach()
    assert np.abs(pixels("many/299.png") - 255 * decoded.numpy()).max() < 0.51
    assert "has files already" in lehr.refuses("predict", "run", "n=2", "out=many")
    assert "Name a folder" in lehr.refuses("predict", "run", "n=10001", "out=grid.png")
    assert "codes" not in lehr("predict", "run", "n=2").out and "codes" in lehr("predict", "run", "codes=true").out


@pytest.mark.parametrize(("side", "known"), [(1, 16), (2, 16), (4, 16)])
def test_a_sparse_condition_gives_its_share_of_blocks_and_nothing_else(side, known):
    images = 0.5 + torch.rand(200, 3, 8, 8) / 2
    values, mask = conditions.sparse(images, 0.25, side).split(3, dim=1)
    assert values.equal(images * mask) and (mask.sum((1, 2, 3)) == known).all() and mask.any(0).all()
    assert torch.nn.functional.avg_pool2d(mask, side).unique().tolist() == [0, 1]
    assert float(conditions.disagreement(images + 0.1 + 5 * (1 - mask), torch.cat([values, mask], 1))) == pytest.approx(
        2
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["vq_transformer", "maskgit"])
def test_samples_come_to_honour_a_sparse_condition(lehr, family):
    levels = np.random.default_rng(0).integers(2, size=(200, 1, 1), dtype=np.uint8)
    np.savez("flat.npz", images=np.tile(255 * levels, (1, 8, 8)))
    keys = "data=images data.path=flat.npz data.size=8 data.test_fraction=0.3 model.condition=sparse model.layers=1"
    keys += " model.width=16 model.density=0.5 schedule@schedules.density=linear schedules.density.finish=0.2"
    keys += " first_stage.model.width=8 first_stage.model.codebook_size=8 first_stage.trainer.max_steps=150"
    keys += " model.eval_density=0.2 logger=none trainer=cpu trainer.max_steps=200 run_dir=run"
    metrics = library.train(f"model={family}", *keys.split()).metrics
    assert metrics["test/condition_rmse"] < 0.5 * metrics["test/baseline_condition_rmse"]
    known = np.eye(8, dtype=bool) | np.eye(8, dtype=bool)[::-1]
    Image.fromarray(known).save("known.png")
    Image.fromarray(known).save("wells.png")  # white where it is known, and black where it must not be looked at
    lehr("predict", "run", "source=wells.png", "known=known.png", "n=1", "temperature=0", "out=field.png")
    assert pixels("field.png").mean() > 180
    assert "do nothing" in lehr.refuses("train", *FAMILIES[family](Path.cwd()), "model.density=0.3")
