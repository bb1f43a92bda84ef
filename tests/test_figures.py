"""Labels in scripts that matplotlib's own font lacks."""

from pathlib import Path

import matplotlib
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image

from lehr.core.figures import as_typed, new_figure, save_figure
from lehr.files import fonts

pytestmark = pytest.mark.filterwarnings("error:Glyph .* missing")


def write_font(name, characters):
    """It draws each of its characters as a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 700))
    pen.lineTo((800, 0))
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "triangle"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "triangle": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (900, 0), "triangle": (900, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": name, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(f"{name}.ttf")
    return str(Path(f"{name}.ttf").absolute())


@pytest.fixture
def installed(monkeypatch):
    """The system's fonts, all newer than matplotlib's cached list."""
    paths = []
    own = [each for each in font_manager.fontManager.ttflist if each.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(fonts, "_undrawable", set())
    return paths


@pytest.fixture
def warned(monkeypatch):
    messages = []
    monkeypatch.setattr(fonts.log, "warning", lambda text, *values: messages.append(text % values))
    return messages


def picture(label):
    """The label in each place that matplotlib fills in its own way."""
    figure, (axes,) = new_figure(4, 3)
    axes.bar([label, "other"], [1, 2], label=label)
    axes.set_yticks([1], [label])
    axes.annotate(label, (0, 1.5))
    axes.set_title(label)
    figure.legend()
    save_figure(figure, Path("picture.png"))
    with Image.open("picture.png") as image:
        return np.array(image)


def test_labels_are_drawn_with_the_installed_fonts_that_have_their_characters(installed, warned):
    Path("damaged.ttf").write_bytes(b"no font")
    installed += ["damaged.ttf", write_font("Han", "東京"), write_font("Devanagari", "क"), write_font("Thai", "ก")]
    label = as_typed("東京 क $5")
    drawn = picture(label)
    for path in installed[1:]:
        font_manager.fontManager.addfont(path)
    with matplotlib.rc_context({"font.family": ["sans-serif", "Han", "Devanagari"]}):
        assert np.array_equal(drawn, picture(label))
    assert not warned and not np.array_equal(drawn, picture(as_typed("?? ? $5")))


def test_without_such_a_font_a_warning_comes_once_and_no_box_is_drawn(installed, warned):
    assert np.array_equal(picture("to 東京"), picture("to ??"))
    picture("大阪")
    assert len(warned) == 1 and "東" in warned[0] and "font" in warned[0]


def test_labels_that_the_default_font_has_start_no_search(installed, warned, monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", None)
    assert not np.array_equal(picture("Αθήνα\nКиїв"), picture("?????\n????")) and not warned
