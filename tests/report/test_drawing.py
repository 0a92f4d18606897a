import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib.figure import Figure

from mmdet_diou.report import fonts
from mmdet_diou.report.drawing import draw_boxes


def test_an_outline_lies_on_the_boxs_own_pixels_and_the_input_is_kept():
    black = np.zeros((20, 30, 3), np.uint8)
    drawn = np.asarray(draw_boxes(black, [[4, 5, 14, 10]], [""], ["#FF0000"]))
    expected = black.copy()
    expected[5:10, 4:14, 0] = 255
    expected[6:9, 5:13] = 0
    assert np.array_equal(drawn, expected) and not black.any()


def test_any_box_can_be_drawn_and_its_caption_stays_in_the_picture():
    black = np.zeros((60, 90, 3), np.uint8)
    assert not np.asarray(draw_boxes(black, np.zeros((0, 4)), [], [])).any()
    for box in ([85, -50, 1e12, 9], [9, 9, 3, 3], [5, 5, 5, 5]):
        drawn = np.asarray(draw_boxes(black, [box], ["кот\n0.9"], ["#0000FF"]))
        assert (drawn[..., 0] > 128).sum() > 20  # the white letters


@pytest.fixture
def install_fonts(monkeypatch):
    def install(*files):
        monkeypatch.setattr(fonts, "_installed", lambda: list(map(str, files)))
        fonts._covering.cache_clear()

    yield install
    fonts._covering.cache_clear()


def font_with(letters, path):
    """Each letter is a bar of another height."""
    names = [".notdef", *(f"letter{n}" for n in range(len(letters)))]
    glyphs = {}
    for height, name in enumerate(names):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        for corner in ((0, 300 * height), (800, 300 * height), (800, 0)):
            pen.lineTo(corner)
        pen.closePath()
        glyphs[name] = pen.glyph()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap(dict(zip(map(ord, letters), names[1:], strict=True)))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Bars", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return path


@pytest.mark.parametrize("has_font", [False, True])
@pytest.mark.filterwarnings("error::UserWarning")
def test_cjk_names_can_be_told_apart_with_or_without_a_font(has_font, install_fonts, tmp_path):
    install_fonts(*[font_with("猫犬", tmp_path / "bars.ttf")] * has_font)
    black = np.zeros((60, 90, 3), np.uint8)
    cat, dog = (np.asarray(draw_boxes(black, [[5, 20, 50, 50]], [n], ["#0000FF"])) for n in "猫犬")
    assert not np.array_equal(cat, dog)
    assert fonts.drawable("é猫") == ("é[U+732B]") and fonts.drawable("犬").isascii() != has_font
    assert bool(fonts.missing_font_notes(["cat", "猫"])) != has_font

    figure = Figure((1, 1))
    figure.text(0, 0, fonts.drawable("猫 cat"), family=fonts.families(["猫 cat"]))
    figure.savefig(tmp_path / "no_warning.png")
