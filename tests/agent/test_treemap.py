import io
import unicodedata
from types import SimpleNamespace

import pytest
from PIL import Image, ImageFont

from madang.agent.context.report import ContextItem, ContextReport
from madang.agent.context.treemap import treemap


def drawn(name, *others):
    items = (ContextItem("files", name, 900), *others)
    return treemap(ContextReport("s", SimpleNamespace(context_window=8000), SimpleNamespace(used=900), items))


@pytest.fixture
def installed(monkeypatch):
    """The names of the system's fonts. Each is Pillow's own font, in which a Hangul syllable is an empty box."""
    names = []
    load = ImageFont.truetype

    def truetype(font, size, **options):
        if not isinstance(font, str):
            return load(font, size, **options)
        if font not in names:
            raise OSError("cannot open resource")
        return ImageFont.load_default(size)

    monkeypatch.setattr(ImageFont, "truetype", truetype)
    return names


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_without_a_korean_font_hangul_is_romanised(installed, form):
    assert drawn(unicodedata.normalize(form, "메모 café.md")) == drawn("memo cafe.md")
    assert drawn("메모.md") != drawn("일기.md")


def test_the_korean_font_of_macos_is_given_the_hangul_itself(installed):
    installed.append("AppleSDGothicNeo.ttc")
    assert drawn("메모.md") != drawn("memo.md")
    assert drawn(unicodedata.normalize("NFD", "메모.md")) == drawn("메모.md")


def test_parts_too_small_to_see_do_not_break_the_picture():
    small = [ContextItem("tools", "t", tokens, cut=1) for tokens in (0, 0, 1, 2)]
    assert Image.open(io.BytesIO(drawn("a.md", *small))).size == (1200, 800)
