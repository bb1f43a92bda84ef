"""Finding installed fonts for the characters that a figure's own font lacks, which matplotlib would draw as boxes."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry
from matplotlib.ft2font import FaceFlags, FT2Font
from matplotlib.text import Text

log = logging.getLogger(__name__)

_PLACEHOLDER_FONTS = (".", "Last Resort", "LastResort", "Adobe Blank")
"""macOS's hidden fonts, and those that claim every character."""
_undrawable: set[str] = set()


def make_legible(figure: Figure) -> None:
    """Give each text the further fonts that it needs. A character that no font has becomes "?", with a warning."""
    all_axes = [axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
    ticks = {axis: axis.get_ticklabels() for axis in all_axes}  # asking for them fills them in
    lacking = {text: characters for text in figure.findobj(Text) if (characters := _lacking(text))}
    if not lacking:
        return
    families, left = _covering(set().union(*lacking.values()))
    marks = dict.fromkeys(map(ord, left), "?")
    for axis, labels in ticks.items():
        if any(left & lacking.get(label, set()) for label in labels):  # drawing would fill them in again
            axis.set_ticks(axis.get_ticklocs(), [label.get_text().translate(marks) for label in labels])
    for text in lacking:
        text.set(text=text.get_text().translate(marks), fontfamily=[*text.get_fontfamily(), *families])
    if left and not _undrawable:
        log.warning(
            "No installed font has some characters of the labels, such as %r, so pictures show ? in their place. "
            "Install a font for that script, such as one of the Noto family.",
            max(left),
        )
    _undrawable.update(left)


def _lacking(text: Text) -> set[str]:
    characters = set(text.get_text()) - {"\n"}
    for family in text.get_fontfamily():
        if characters:
            properties = text.get_fontproperties().copy()
            properties.set_family(family)
            characters -= _held(font_manager.get_font(font_manager.findfont(properties)), characters)
    return characters


def _held(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if font.get_char_index(ord(character))}


def _covering(wanted: set[str]) -> tuple[list[str], set[str]]:
    """Few families that have these characters, so that a word is in one style; and the characters that none has."""
    found = [(entry, held) for entry, font in _installed() if (held := _held(font, wanted))]
    found.sort(key=lambda pair: _distance_from_plain(pair[0]))
    families = []
    while found := [(entry, held & wanted) for entry, held in found if held & wanted]:
        entry, held = max(found, key=lambda pair: len(pair[1]))
        if all(entry.fname != known.fname for known in font_manager.fontManager.ttflist):
            font_manager.fontManager.addfont(entry.fname)
        families.append(entry.name)
        wanted = wanted - held
    return families, wanted


def _installed() -> Iterator[tuple[FontEntry, FT2Font]]:
    """The system is asked too, since matplotlib's cached list lacks what was installed after it was made."""
    for path in sorted({*font_manager.findSystemFonts(), *(each.fname for each in font_manager.fontManager.ttflist)}):
        with suppress(OSError, RuntimeError, ValueError):  # damaged, or made of bitmaps
            entry = font_manager.ttfFontProperty(font := FT2Font(path))
            if FaceFlags.COLOR not in font.face_flags and not entry.name.startswith(_PLACEHOLDER_FONTS):
                yield entry, font


def _distance_from_plain(entry: FontEntry) -> tuple[bool, int, bool]:
    return entry.style != "normal", abs(int(entry.weight) - 400), "Sans" not in entry.name
