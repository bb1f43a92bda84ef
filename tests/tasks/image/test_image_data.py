import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from lehr.errors import InputError
from lehr.tasks.image import reading
from lehr.tasks.image.data import FashionMnist, ImageFiles
from lehr.tasks.image.outputs import read_images
from support import needs_data

GREY = np.kron(np.array([[0, 85], [170, 255]], np.uint8), np.ones((8, 8), np.uint8))
COLOUR = np.stack([GREY, GREY.T, 255 - GREY], axis=2)
STACK = np.stack([np.roll(COLOUR, shift, 0) for shift in range(6)])


def load(path, **options):
    return ImageFiles(Path(path), **{"batch_size": 1, "size": 16} | options).load()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(COLOUR)), "i.png", {"exif": exif}


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: (Image.fromarray(GREY), "i.png", {}), GREY[..., None]),
        (lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), "i.png", {}), GREY[..., None]),
        (lambda: (Image.fromarray(GREY.astype(np.float32) / 255), "i.tif", {}), GREY[..., None]),
        (lambda: (Image.fromarray(COLOUR).quantize(), "i.gif", {}), COLOUR),
        (lambda: (Image.fromarray(COLOUR).convert("CMYK"), "i.jpg", {"quality": 100}), COLOUR),
        (lambda: (Image.fromarray(np.dstack([0 * COLOUR, GREY])), "i.png", {}), 255 - GREY[..., None]),
        (lambda: (Image.fromarray(np.pad(COLOUR, ((0, 0), (5, 5), (0, 0)))), "i.bmp", {}), COLOUR),
        (turned, COLOUR),
    ],
    ids=["grey", "16-bit", "float", "palette", "cmyk", "alpha", "wide", "exif"],
)
def test_each_mode_reads_rightly(make, expected):
    image, name, options = make()
    image.save(name, **options)
    assert np.abs(reading.read_image(Path(name), 3, 16).transpose(1, 2, 0).astype(int) - expected).max() <= 2


def save_folder(names):
    for name, image in zip(names, STACK, strict=False):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(name)


def test_a_folder_has_classes_and_skips_stray_files(caplog):
    save_folder([f"d/{label}/{i}.PNG" for label in ("10", "9") for i in range(3)])
    Image.fromarray(GREY).resize((50, 70)).save("d/9/other size.jpg")
    Path("d/9/notes.txt").write_text("x")
    splits = load("d")
    assert (splits.info.classes, splits.info.channels, splits.counts["skipped_files"]) == (["9", "10"], 3, 1)
    assert (len(splits.train), len(splits.val), len(splits.test)) == (5, 1, 1)
    batch = splits.train[torch.arange(5)]
    for row, image, label in zip(splits.train.rows.tolist(), batch.images, batch.labels, strict=True):
        assert label == (row < 3) and (
            row == 6 or (255 * image).round().byte().permute(1, 2, 0).equal(torch.tensor(STACK[row]))
        )


def test_folders_named_for_splits_are_splits():
    save_folder(["d/train/a/1.png", "d/train/b/2.png", "d/train/b/3.png", "d/test/a/4.png", "d/test/b/5.png"])
    splits = load("d")
    assert splits.info.classes == ["a", "b"] and (len(splits.train), len(splits.val), len(splits.test)) == (2, 1, 2)


def test_linked_class_folders_are_followed():
    save_folder(["d/a/1.png", "d/a/2.png", "elsewhere/3.png"])
    Path("d/b").symlink_to(Path("elsewhere").absolute())
    Path("d/a/loop").symlink_to(Path("d").absolute())
    splits = load("d")
    assert splits.info.classes == ["a", "b"] and splits.counts["images"] == 3


def test_pairs_and_vectors_follow_the_names():
    save_folder([f"d/{i}.png" for i in range(6)])
    save_folder([f"s/{5 - i}.bmp" for i in range(6)])
    Path("v.csv").write_text("file,a,b\n" + "".join(f"{i}.png,{i},0.5\n" for i in reversed(range(6))))
    train = load("d", sources=Path("s"), vectors=Path("v.csv")).train
    batch = train[torch.arange(4)]
    assert batch.vectors.tolist() == [[row, 0.5] for row in train.rows.tolist()]
    torch.testing.assert_close(batch.sources, torch.tensor(STACK[5 - train.rows]).permute(0, 3, 1, 2) / 255)


@pytest.mark.parametrize(
    "array",
    [
        STACK.transpose(0, 3, 1, 2).copy(),
        STACK / 255,
        STACK / 127.5 - 1,
        STACK / 255 + 0.001 * np.sign(STACK - 99.0),
        STACK * np.uint16(257),
        STACK.astype(int),
        np.asfortranarray(STACK),
    ],
)
def test_each_kind_of_array_gives_the_same_images(array):
    np.savez("clean.npz", images=STACK)
    np.savez_compressed("other.npz", array)
    assert load("other.npz").fingerprint == load("clean.npz").fingerprint


@pytest.mark.parametrize("options", [{"size": 16}, {"patch_size": 8}])
def test_plain_code_needs_no_batch_size_and_can_slice_a_split(options):
    np.savez("d.npz", x_train=STACK, y_train=np.arange(6) % 2, x_test=STACK, y_test=np.arange(6) % 2)
    test = ImageFiles(Path("d.npz"), **options).splits.test
    torch.testing.assert_close(test[1:4], test[torch.tensor([1, 2, 3])], rtol=0, atol=0)


def test_an_npz_may_come_split():
    np.savez("d.npz", x_train=STACK[:4], y_train=[0, 1, 0, 1], x_test=STACK[4:], y_test=[[1], [1]])
    splits = load("d.npz")
    assert (len(splits.train), len(splits.val)) == (3, 1) and splits.test[torch.arange(2)].labels.tolist() == [1, 1]


def test_faults_are_named(monkeypatch):
    save_folder([f"d/{i}.png" for i in range(6)])
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"0\.png has more than 100 pixels"):
        patch.setattr(reading, "MAX_PIXELS", 100)
        load("d")
    Path("d/3.png").write_bytes(Path("d/3.png").read_bytes()[:60])
    with pytest.raises(InputError, match=r"3\.png is damaged"):
        load("d")
    for arrays, message in [
        ({"a": STACK, "b": STACK}, "no array named images"),
        ({"images": STACK, "labels": [1]}, "6 images, but 1 labels"),
        ({"images": STACK, "labels": np.array([None] * 6)}, "cannot read"),
        ({"images": STACK * np.nan}, "runs from nan"),
        ({"images": STACK[:2]}, "too few"),
    ]:
        np.savez("d.npz", **arrays)
        with pytest.raises(InputError, match=message):
            load("d.npz")


@needs_data("fashion_mnist")
def test_fashion_mnist():
    splits = FashionMnist(batch_size=1).load()
    assert (len(splits.train) + len(splits.val), len(splits.test)) == (60_000, 10_000)
    batch = splits.test[torch.arange(10_000)]
    assert splits.info.classes[batch.labels[0]] == "Ankle boot" and batch.labels.bincount().tolist() == [1000] * 10


def pixels(splits):
    return np.fromfile(splits.train.folder / "images", np.uint8).reshape(-1, splits.info.channels, 16, 16)


def save_deep(values, suffix):
    """Only the first image has the brightest pixels."""
    Path("d").mkdir()
    for number in range(4):
        Image.fromarray(values if number == 0 else (values / 4).astype(values.dtype)).save(f"d/{number}{suffix}")


@pytest.mark.parametrize(
    ("values", "suffix"),
    [
        ((GREY / 255 * 4095).astype(np.uint16), ".png"),
        (GREY.astype(np.int32) * 257, ".tif"),
        (GREY.astype(np.float32), ".tif"),
        ((GREY / 255 * 1.002 - 0.001).astype(np.float32), ".tif"),
    ],
)
def test_deep_images_share_one_range(values, suffix):
    save_deep(values, suffix)
    assert np.abs(pixels(load("d"))[:2, 0] - np.stack([GREY, GREY / 4])).max() <= 1


@pytest.mark.parametrize(
    ("zero", "top", "offered"), [(0, 3000, "0,4095"), (-1000, 2000, "-1000,2000"), (0, 10**6, "0,1000000")]
)
def test_an_unusual_range_is_asked_about_and_kept_for_prediction(zero, top, offered):
    save_deep((GREY / 255 * (top - zero) + zero).round().astype(np.int32), ".tif")
    with pytest.raises(InputError, match=rf"data.value_range=\[{offered}\]"):
        load("d")
    splits = load("d", value_range=(zero, top))
    assert (pixels(splits)[0, 0] == GREY).all()
    assert (255 * read_images([Path("d/1.tif")], splits.info, None)).round().eq(torch.tensor(pixels(splits)[1])).all()


def test_twelve_bit_colour_keeps_its_low_bytes():
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    rows = b"".join(b"\0" + row.tobytes() for row in (COLOUR / 255 * 4095).round().astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0))
    Path("i.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))
    assert (reading.read_image(Path("i.png"), 3, 16).transpose(1, 2, 0) == COLOUR).all()


def test_each_page_is_an_image_and_a_file_is_held_out_whole():
    Path("d").mkdir()
    for number in range(5):
        first, *others = (Image.new("L", (16, 16), 10 * number + page) for page in range(3))
        first.save(f"d/{number}.tif", save_all=True, append_images=others)
    splits = load("d")
    assert pixels(splits)[:, 0, 0, 0].tolist() == [10 * number + page for number in range(5) for page in range(3)]
    assert len(splits.test) == 3 and len(set((splits.test.rows // 3).tolist())) == 1
