from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import lehr as library
from lehr.tasks.image import patches
from lehr.tasks.image.data import ImageFiles
from lehr.testing import check_contract

SHAPES = [(20, 27), (8, 8), (16, 9), (33, 12), (9, 24), (17, 17)]
TINY = "data=images data.path=large data.patch_size=8 data.batch_size=8 logger=none trainer=cpu"


@pytest.fixture(autouse=True)
def large():
    """A pixel's red is its row, its green its column, and its blue its image's number."""
    for number, shape in enumerate(SHAPES):
        (folder := Path("large", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        image = np.stack([*np.indices(shape), np.full(shape, number)], 2).astype(np.uint8)
        Image.fromarray(image).save(folder / f"{number}.png")


def places(part):
    """(patches, 3): top, left and image, once each patch is seen to be one piece of its image."""
    values = (255 * part[torch.arange(len(part))].images).round().long()
    assert (values[:, 0].diff(dim=1) == 1).all() and (values[:, 1].diff(dim=2) == 1).all()
    return values[:, :, 0, 0]


@pytest.mark.parametrize("shape", SHAPES)
def test_patches_join_to_the_image_that_they_were_cut_from(shape):
    image = torch.rand(3, *shape)
    torch.testing.assert_close(patches.joined(patches.cut(image, 8), *shape), image)


def test_training_patches_move_about_their_grid_and_held_out_images_stay_apart():
    splits = ImageFiles(Path("large"), patch_size=8, batch_size=4).splits
    numbers = [set(places(part)[:, 2].tolist()) for part in (splits.train, splits.val, splits.test)]
    assert sorted(number for each in numbers for number in each) == list(range(6))
    assert sum(map(len, (splits.train, splits.val, splits.test))) == sum(-(-h // 8) * -(-w // 8) for h, w in SHAPES)
    assert places(splits.test).equal(places(splits.test))
    grid = places(splits.train.steady())
    assert splits.train.conditions(torch.arange(len(grid)))[0].equal(grid[:, 2] % 2)
    torch.manual_seed(0)
    moves = torch.stack([places(splits.train) - grid for _ in range(40)])
    assert moves[..., :2].unique().tolist() == list(range(-4, 4)) and not moves[..., 2].any()


def test_a_size_scales_the_images_before_they_are_cut():
    splits = ImageFiles(Path("large"), patch_size=8, size=16, batch_size=4).splits
    assert (len(splits.train), splits.info.size, splits.info.read_size) == (16, 8, 16)


@pytest.mark.slow
def test_a_reconstruction_has_its_images_size_and_each_patchs_pixels(lehr):
    run = library.train("model=vqvae", *TINY.split(), "model.width=4", "trainer.max_steps=2", "run_dir=run")
    lehr("predict", "run", "input=large", "out=decoded")
    assert [Image.open(f"decoded/{'ab'[n % 2]}/{n}.png").size[::-1] for n in range(6)] == SHAPES
    original, decoded = (np.array(Image.open(f"{name}/a/0.png"))[:8, 8:16] for name in ("large", "decoded"))
    expected = run.model()(torch.from_numpy(original).permute(2, 0, 1)[None] / 255)[0].permute(1, 2, 0).detach()
    assert np.abs(decoded - 255 * expected.numpy()).max() < 0.51
    assert "several sizes" in lehr.refuses("predict", "run", "input=large", "out=all.png")
    assert lehr("eval", "run", "--json").json()["test/psnr"] == pytest.approx(run.metrics["test/psnr"])
    assert "patches" in lehr("inspect", *TINY.split(), "model=vqvae", "data.folds=3", "data.fold=0").out
    assert "2.png is 9 × 16, too small" in lehr.refuses("train", "model=vqvae", *TINY.split(), "data.patch_size=12")


@pytest.mark.slow
@pytest.mark.parametrize("region", [np.s_[5:8, 11:13], np.s_[2:19, 3:27], np.s_[::7, ::5]])
def test_a_hole_of_any_size_is_filled_at_the_images_own_scale(lehr, region):
    lehr("train", "model=vqvae", *TINY.split(), "model.width=4", "trainer.max_steps=2", "run_dir=stage")
    keys = ["model=maskgit", "model.first_stage=stage", "model.layers=1", "model.width=8", "trainer.max_steps=1"]
    assert "data.patch_size=8" in lehr.refuses("train", *keys, "data=images", "data.path=large", "data.size=8")
    lehr("train", *keys, *TINY.split(), "run_dir=run")
    hole = np.zeros(SHAPES[0], bool)
    hole[region] = True
    Image.fromarray(hole).save("hole.png")
    lehr("predict", "run", "image=large/a/0.png", "mask=hole.png", "n=2", "out=filled")
    is_changed = (np.array(Image.open("filled/1.png")) != np.array(Image.open("large/a/0.png"))).any(2)
    assert (is_changed == hole).all()


@pytest.mark.slow
def test_a_generator_on_patches_resumes_exactly(tmp_path):
    keys = "model=maskgit model.layers=1 model.width=8 model.condition=sparse model.known_side=2 data.num_workers=1"
    stage = "first_stage.model.width=4 first_stage.trainer.max_steps=3"
    check_contract(f"{keys} {stage} {TINY}".split(), tmp_path)


def test_a_few_training_images_leave_the_other_splits_alone():
    every, few = (ImageFiles(Path("large"), train_images=count, batch_size=4).splits for count in (None, 2))
    assert len(few.train) == 2 and torch.isin(few.train.rows, every.train.rows).all()
    assert few.test.rows.equal(every.test.rows) and few.fingerprint != every.fingerprint
