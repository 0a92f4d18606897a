"""Fonts for users' class names in any script. The one that comes with matplotlib lacks CJK."""

import functools
from collections.abc import Iterable
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_BUNDLED = str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))


@functools.cache
def _letters(file: str) -> frozenset[str]:
    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):
        return frozenset()
    # A bitmap font has one size, and a last-resort font draws a box for every letter.
    usable = font.scalable and "lastresort" not in font.family_name.replace(" ", "").lower()
    return frozenset(map(chr, font.get_charmap())) if usable else frozenset()


@functools.cache
def _installed() -> list[str]:
    """Asked anew, since matplotlib's stored list misses a font that was installed after it."""
    styled = ("bold", "italic", "oblique", "light", "thin", "black", "serif")
    files = sorted(font_manager.findSystemFonts())
    return sorted(files, key=lambda file: any(word in Path(file).name.lower() for word in styled))


@functools.lru_cache(maxsize=4096)
def _covering(letters: frozenset[str]) -> str:
    best = _BUNDLED
    for file in () if letters <= _letters(best) else _installed():
        if len(letters & _letters(file)) > len(letters & _letters(best)):
            best = file
        if letters <= _letters(best):
            break
    return best


def font_file(text: str) -> str:
    """The font that has most of the letters of ``text``."""
    return _covering(frozenset(letter for letter in text if not letter.isascii()))


def drawable(text: str) -> str:
    """``text`` with its code point for each letter that its font lacks, so that names differ."""
    known = _letters(font_file(text))
    return "".join(c if c in known or c.isascii() else f"[U+{ord(c):04X}]" for c in text)


def families(texts: Iterable[str]) -> list[str]:
    """For matplotlib's ``font.family``, which falls back from one to the next."""
    files = dict.fromkeys([_BUNDLED, *map(font_file, texts)])
    for file in files.keys() - {font.fname for font in font_manager.fontManager.ttflist}:
        font_manager.fontManager.addfont(file)
    return [FT2Font(file).family_name for file in files]


def missing_font_notes(names: Iterable[str]) -> list[str]:
    lacking = [name for name in names if drawable(name) != name]
    return [
        f"No installed font has the letters of {name!r}, so pictures show their code points. "
        "Install one, such as Noto Sans CJK."
        for name in lacking[:1]
    ]
