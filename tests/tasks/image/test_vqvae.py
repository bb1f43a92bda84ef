import math
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from PIL import Image
from safetensors.torch import load_file

from families import FAMILIES
from lehr.tasks.image import VQVAE, Images
from lehr.tasks.image.quantizers import Codebook, FiniteScalars, MovingAverageCodebook
from lehr.tasks.image.store import Batch
from support import checkpoint, logged


def test_the_codebook_picks_the_nearest_and_each_term_moves_one_side():
    codebook, vectors = Codebook(9, 3), (0.1 * torch.randn(40, 3)).requires_grad_()
    result = codebook(vectors)
    assert result.codes.equal(torch.cdist(vectors, codebook.vectors).argmin(1))

    def moved(loss):
        gradients = torch.autograd.grad(loss, [vectors, codebook.vectors], allow_unused=True, retain_graph=True)
        return [gradient is not None for gradient in gradients]

    assert (moved(result.commitment_loss), moved(result.codebook_loss)) == ([True, False], [False, True])
    assert torch.autograd.grad(result.vectors.sum(), vectors)[0].eq(1).all()


def test_moving_averages_find_the_clusters_and_revive_dead_codes():
    codebook, centres = MovingAverageCodebook(4, 2, decay=0.8, revive_below=0.1), 10 * torch.randn(4, 2)
    for clusters in (centres + 100, centres):  # after the jump, all codes but one are dead
        for _ in range(150):
            codebook(clusters.repeat(50, 1))  # with no spread, a cluster keeps only one code alive
    assert torch.cdist(centres, codebook.vectors).amin(1).max() < 0.05
    before = codebook.eval().vectors.clone()
    codebook(torch.randn(9, 2))
    assert codebook.vectors.equal(before)


def test_codebook_statistics_are_summed_over_ranks(monkeypatch):
    halves, sent = torch.randn(2, 30, 2), []

    def updated(vectors):
        torch.manual_seed(0)
        codebook = MovingAverageCodebook(4, 2, decay=0.5, revive_below=0)
        codebook(vectors)
        return codebook.vectors

    whole = updated(halves.flatten(0, 1))
    for name, value in (("is_initialized", True), ("get_world_size", 2), ("get_rank", 0)):
        monkeypatch.setattr(dist, name, lambda value=value: value)
    monkeypatch.setattr(dist, "all_reduce", lambda tensor: (sent.append(tensor.clone()), tensor.copy_(sum(sent))))
    updated(halves[0])
    torch.testing.assert_close(updated(halves[1]), whole)


@pytest.mark.parametrize("size", [2, 16, 256, 1000, 4375])
def test_finite_scalars_reach_every_code(size):
    quantizer = FiniteScalars(size)
    grid = quantizer.look_up(torch.arange(size))
    result = quantizer((0.999 * grid).atanh())
    assert result.codes.tolist() == [*range(size)] and torch.allclose(result.vectors, grid, atol=1e-6)


def test_metrics_equal_their_formulas_and_statistics_stay_in_float32():
    model = VQVAE(Images(3, 8, [], 0, False, ""), codebook_size=4, width=4)
    batch = Batch(images := torch.rand(5, 3, 8, 8), None, None, None, images)
    with torch.autocast("cpu", torch.bfloat16):
        model.losses(batch)
    assert {buffer.dtype for buffer in model.quantizer.state_dict().values()} == {torch.float32}
    totals = model.eval().requires_grad_(False).tally(batch) | {"uses": torch.tensor([2.0, 1, 1, 0])}
    error = (model.decode(model.encode(batch.images)) - batch.images).square().mean()
    assert model.metrics(totals) == pytest.approx(
        {"psnr": -10 * math.log10(error), "codebook_usage": 0.75, "perplexity": 2**1.5}
    )


@pytest.mark.slow
@pytest.mark.parametrize("quantizer", ["ema", "gradient", "fsq"])
def test_each_quantizer_learns(lehr, tmp_path, quantizer):
    options = [f"model.quantizer={quantizer}", "model.width=16", "trainer.max_steps=300", "optimizer.lr=0.01"]
    lehr("train", *FAMILIES["vqvae"](tmp_path), *options, "logger=none", "run_dir=run")
    assert logged(key="train/reconstruction")[300] < 0.02  # the mean grey gives 0.11
    Image.new("RGB", (30, 20)).save("in.png")
    (row,) = lehr("predict", "run", "input=in.png", "out=out.png", "--json").json()
    assert (
        len(row["codes"]) == 4
        and Image.open("out.png").size == (18, 8)
        and Path("run/media/reconstructions.png").exists()
    )
    lehr("export", "run", "out=out")
    torch.testing.assert_close(load_file("out/model.safetensors"), dict(checkpoint(name="best")["state_dict"]))
