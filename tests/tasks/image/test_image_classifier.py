import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import lehr as library
from lehr.tasks.image.classifier import augmented
from support import write_shapes

SMALL = "model=image_classifier data=images data.size=8 model.width=4 logger=none trainer=cpu data.batch_size=8"


@pytest.mark.slow
def test_it_learns_shapes_and_labels_files(lehr):
    keys = [f"data.path={write_shapes('shapes.npz', 80)}", "data.test_fraction=0.25", "trainer.max_steps=120"]
    run = library.train(*SMALL.split(), *keys, "run_dir=run")
    splits = run.datamodule().splits
    train, test = (part[torch.arange(len(part))] for part in (splits.train, splits.test))
    assert run.metrics["test/accuracy"] == 1 and 0 < run.metrics["test/ece"] < 0.3
    commonest = train.labels.bincount().argmax()
    assert run.metrics["test/baseline_accuracy"] == pytest.approx(float((test.labels == commonest).sum()) / 20)
    assert {"confusion.png", "calibration.png", "labels.csv"} <= {path.name for path in Path("run/media").iterdir()}

    Path("new").mkdir()
    bar = np.zeros((24, 24), np.uint8)
    bar[6:12] = 200
    Image.fromarray(bar).convert("RGB").save("new/=lying.png")
    Image.fromarray(bar.T).save("new/standing.png")
    lehr("predict", "run", "input=new", "out=labels.csv")
    rows = list(csv.DictReader(Path("labels.csv").read_text().splitlines()))
    assert [(Path(row["file"]).stem, row["label"]) for row in rows] == [("=lying", "lying"), ("standing", "standing")]
    both = lehr("predict", "run", "input=new/standing.png", "k=5", "--json").json()
    assert len(both) == 2 and sum(row["score"] for row in both) == pytest.approx(1)


@pytest.mark.slow
def test_it_needs_classes_and_refuses_unknown_ones(lehr):
    np.savez("bare.npz", images=np.ones((30, 8, 8), np.uint8) * 9)
    assert "two classes" in lehr.refuses("train", *SMALL.split(), "data.path=bare.npz")
    library.train(*SMALL.split(), f"data.path={write_shapes('shapes.npz')}", "trainer.max_steps=0", "run_dir=run")
    assert Path("run/media/confusion.png").exists()
    np.savez("other.npz", images=np.ones((4, 8, 8), np.uint8) * 9, labels=["lying", "round"] * 2)
    assert "does not know" in lehr.refuses("eval", "run", "data.path=other.npz")
    assert "two classes" in lehr.refuses("eval", "run", "data.path=bare.npz")


def test_augmentation_gives_every_shift_and_mirror_and_nothing_else():
    torch.manual_seed(0)
    image = torch.rand(1, 2, 5, 5)
    padded = torch.nn.functional.pad(image, (1, 1, 1, 1), mode="replicate")[0]
    moved = [padded[:, top : top + 5, left : left + 5] for top in range(3) for left in range(3)]
    expected = torch.stack([*moved, *(each.flip(2) for each in moved)])
    assert augmented(image.expand(400, -1, -1, -1), True, 1).unique(dim=0).equal(expected.unique(dim=0))
