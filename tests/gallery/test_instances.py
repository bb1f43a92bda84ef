from itertools import permutations

import pytest
import torch

from lehr.testing import check_contract
from support import ROOT, example, record

FOLDER = ROOT / "examples" / "instances"


instances = example("instances")


def slow_loss(embeddings, labels):
    """The paper's three terms for one image, shape by shape."""
    shapes = [embeddings[labels == label] for label in labels.unique() if label > 0]
    means, count = [shape.mean(0) for shape in shapes], len(shapes)
    loss = 0 * embeddings.sum()
    for shape, mean in zip(shapes, means, strict=True):
        loss = loss + sum(max((mean - x).norm() - 0.5, 0) ** 2 for x in shape) / len(shape) / count
        loss = loss + 0.001 * mean.norm() / count
    for one, other in permutations(means, 2):
        loss = loss + max(2 * 1.5 - (one - other).norm(), 0) ** 2 / (count * (count - 1))
    return loss


def test_the_loss_and_its_gradient_equal_a_plain_slow_version(instances):
    # Among them: a label with no pixels, a shape of one pixel, a lone shape and an empty image.
    choices = [[0, 1, 2, 3, 4], [0, 1, 3], [0, 2], [0]]
    labels = torch.stack([torch.tensor(some)[torch.randint(len(some), (40,))] for some in choices])
    labels[1, 0] = 4
    embeddings = torch.randn(4, 40, 3, requires_grad=True)
    fast = instances.discriminative_loss(embeddings, labels)
    slow = torch.stack([slow_loss(*image) for image in zip(embeddings, labels, strict=True)])
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), embeddings) for loss in (fast, slow)))


def test_embeddings_within_the_margins_cluster_into_the_drawn_shapes(instances):
    for truth in instances.draw_shapes(6, seed=5).tensors[1].flatten(1):
        embeddings = 3 * torch.eye(5)[truth] + 0.5 * torch.nn.functional.normalize(torch.randn(len(truth), 5))
        found = instances.cluster(embeddings, truth > 0)
        assert torch.equal(found[:, None] == found, truth[:, None] == truth)


def test_dice_ignores_the_names_and_counts_the_worse_direction(instances):
    truth = torch.tensor([0, 1, 1, 1, 2])
    assert instances.symmetric_best_dice(torch.tensor([0, 7, 7, 7, 3]), truth) == 1
    merged = instances.symmetric_best_dice(torch.tensor([0, 1, 1, 1, 1]), truth)
    assert merged.item() == pytest.approx((2 * 3 / 7 + 2 * 1 / 5) / 2)


@pytest.mark.slow
def test_clusters_recover_the_shapes_far_better_than_their_places_do(lehr, tmp_path):
    short = ["trainer.max_steps=100", "model.count=1600", "model.held_out=100", "seed=1"]
    lehr("train", "--config-dir", FOLDER, "model=instances", *short, "logger=none", "run_dir=run")
    metrics = record()["metrics"]
    assert metrics["test/dice"] > max(0.8, metrics["test/dice_of_places"] + 0.1)
    assert (tmp_path / "run" / "instances.png").is_file()


@pytest.mark.slow
def test_it_resumes_exactly(tmp_path):
    check_contract(["model=instances", "model.width=4", "model.count=48", "model.held_out=3"], tmp_path, [FOLDER])
