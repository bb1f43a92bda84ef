from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import record, walkers, write_rows, write_shapes

pytestmark = pytest.mark.slow


def test_it_shows_what_training_reads_and_makes_no_run(lehr, tiny):
    found = lehr("inspect", *tiny[:2], "--json").json()
    assert not list(Path().glob("run*")) and "column 0, column 1, column 2" in lehr("inspect", *tiny[:2]).out
    lehr("train", *tiny)
    assert found.items() >= record()["data"].items()
    rows = Path("graph.tsv").read_text().splitlines()
    assert all("\t".join(list(row.values())[1:]) in rows for row in found["tables"]["First examples"])


def test_overlap_and_unknown_tokens_in_text(lehr):
    for name, text in (("train", "a b\nc d\n"), ("valid", "a b\nd c\n"), ("test", "a b c z\n")):
        Path(f"{name}.txt").write_text(text)
    _, val, test = lehr("inspect", "data=text", "data.path=.", "--json").json()["tables"]["Splits"]
    assert (val["also trained on"], test["also trained on"], test["share unknown"]) == (1, 0, 0.25)


def test_overlap_in_images_and_tracks_with_their_pictures(lehr):
    images = np.load(write_shapes("all.npz"))["images"]
    np.savez("shapes.npz", x_train=images[:30], x_val=images[30:35], x_test=images[27:33])
    Path("walks").mkdir()
    for name, rows in (("train", walkers()), ("test", walkers(2))):
        write_rows(f"walks/{name}.txt", rows)
    for data, path, shared in (("images", "shapes.npz", 3), ("tracks", "walks", 2 * 29)):
        found = lehr("inspect", f"data={data}", f"data.path={path}", f"out={data}.png", "--json").json()
        assert [row["also trained on"] for row in found["tables"]["Overlap with training"]] == [0, shared]
        assert np.asarray(Image.open(found["picture"])).std() > 10


@pytest.mark.parametrize(("arguments", "expected"), [("out=a.png", "only images and tracks"), ("data=txt", "text")])
def test_mistakes(lehr, arguments, expected):
    assert expected in lehr.refuses("inspect", arguments)
