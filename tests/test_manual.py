"""The manual: its worked examples as they are written, the commands in its `sh` blocks shortened, and its links."""

import importlib
import re
import sys
from pathlib import Path

import pytest
from PIL import Image

from released.signatures import MODULES
from support import ROOT, commands
from transcripts import agrees, has_examples, run_examples

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORTENED = [page for page in PAGES if commands(page)]
WORKED = [page for page in PAGES if has_examples(page) and page.name != "tutorial.md"]  # which has a test of its own
SHORTER = {
    "data=images": ["data.size=8"],
    "model=trajectory": ["data.steps=300"],
    **{
        f"model={name}": ["data.count=72"]
        for name in ("image_classifier", "vqvae", "vqgan", "vq_transformer", "maskgit")
    },
}


def slow_but_for_the_readme(pages):
    return [pytest.param(page, marks=[pytest.mark.slow] * (page.name != "README.md")) for page in pages]


def shortened(words):
    if words[0] != "train":
        return words
    if any(word.startswith("experiment=") and word != "experiment=best" for word in words):
        return [*words, "--cfg"]  # a recipe's data alone takes long to prepare
    words = [word for word in words if not word.startswith("trainer.max_")]
    words += next((more for sign, more in SHORTER.items() if sign in words), [])
    if {"model=vq_transformer", "model=maskgit"} & set(words):
        is_named = any(word.startswith("model.first_stage=") for word in words)
        words += ["model.layers=1", *["first_stage.trainer.max_steps=2"] * (not is_named)]
    return [*words, "trainer.max_steps=2", "logger=none"]


@pytest.mark.parametrize("page", slow_but_for_the_readme(WORKED), ids=lambda page: page.name)
def test_a_pages_examples_print_what_it_shows(page):
    if "@hydra.main" in page.read_text() and sys.version_info >= (3, 14):
        pytest.skip("@hydra.main fails on Python 3.14")
    for example in run_examples(page):
        assert agrees(example.shown, example.printed), f"{example.command}printed\n{example.printed}"


@pytest.mark.parametrize(
    ("shown", "is_right"),
    [
        ("Read 12 rows in 0.2 s.\n  loss  0.512\nDone.", True),
        ("Read 12 rows in 31 s.\nloss 0.49\n...", True),
        ("...\nloss ...\n...\nDone.\n...", True),
        ("Read 13 rows in 0.2 s.\n...", False),
        ("...\nloss 1.2\n...", False),
        ("...\nlost 0.512\n...", False),
        ("Read 12 rows in 0.2 s.\nDone.", False),
        ("...\nloss 0.512", False),
        ("", False),
    ],
)
def test_an_example_may_differ_only_in_times_and_a_little_in_fractions(shown, is_right):
    assert agrees(shown, "Read 12 rows in 0.2 s.\nSplitting (2 s)\n\n  loss  0.512\nDone.\n") == is_right


@pytest.mark.slow
@pytest.mark.parametrize("page", SHORTENED, ids=lambda page: page.name)
def test_a_pages_commands_work_in_order(lehr, page):
    Path("examples").symlink_to(ROOT / "examples")
    Path("photos").mkdir()
    for shade in range(6):
        Image.new("RGB", (20, 30), (40 * shade, 0, 99)).save(f"photos/{shade}.jpg")
    Image.new("L", (20, 30), 255).save("hole.png")
    for words in commands(page):
        assert lehr(*shortened(words)).out, words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_python_reference_has_every_exported_name():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/python/*.md"))
    exported = {f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__}
    assert not exported - set(re.findall(r"::: (.*)", pages))
