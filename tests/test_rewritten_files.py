"""What Madang changes in a file that a person saved leaves the file's encoding, BOM and line ends as they were."""

import codecs
import json
import unicodedata
from datetime import date

import pytest

from madang.config.editing.dotenv_file import save_variables
from madang.config.editing.editor import edit_config
from madang.config.loading.loader import load_config
from madang.memory.curated import change_curated
from madang.memory.notes import append_note
from madang.memory.scope import MemoryScope
from madang.ops.onboard.persona import set_name
from madang.system.files import read_text

SAVED = {
    "utf-8": (b"", "utf-8"),
    "bom": (codecs.BOM_UTF8, "utf-8"),
    "utf-16-le": (codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16-be": (codecs.BOM_UTF16_BE, "utf-16-be"),
    "cp949": (b"", "cp949"),
}


def saved(way, text):
    mark, encoding = SAVED[way]
    return mark + text.replace("\n", "\r\n").encode(encoding)


async def call(house, tool, **arguments):
    await house.say(f"[[tool {tool} {json.dumps(arguments)}]]")
    return house.model.requests[-1].tool_results[-1]


async def test_edit_and_apply_patch_keep_the_way_a_file_was_saved(house):
    await house.start()
    for way in SAVED:
        (path := house.workspace / "menu.txt").write_bytes(saved(way, "# Menu\n점심: 국수\n저녁: 죽\n"))
        await call(house, "edit", path="menu.txt", oldText="국수\n저녁", newText="냉면\n야식")
        await call(house, "apply_patch", input="*** Begin Patch\n*** Update File: menu.txt\n+끝\n*** End Patch")
        assert path.read_bytes() == saved(way, "# Menu\n점심: 냉면\n야식: 죽\n끝\n"), way


async def test_an_edit_that_the_encoding_cannot_carry_leaves_readable_text(house):
    await house.start()
    path = house.workspace / "menu.txt"
    for new in ("봄", "책", "🍲", "ǥ"):  # alone, the second is valid UTF-8 when saved in CP949
        path.write_bytes("Lunch: 국수\n".encode("cp949"))
        await call(house, "edit", path="menu.txt", oldText="국수", newText=new)
        assert read_text(path) == f"Lunch: {new}\n"


async def test_an_edit_never_ends_inside_a_decomposed_syllable(house):
    path = house.write("menu.txt", unicodedata.normalize("NFD", "김밥, 소바"))
    await house.start()
    assert "occurs 0 times" in await call(house, "edit", path="menu.txt", oldText="김바", newText="x")
    await call(house, "edit", path="menu.txt", oldText="바", newText="면")
    assert read_text(path) == "김밥, 소면"


@pytest.mark.parametrize("way", SAVED)
def test_notes_settings_and_the_name_keep_the_way_they_were_saved(house, way):
    config = "// 우리 집 설정\n{agents: {entries: {main: {name: %s}}}}\n"
    files = {
        house.home.config_file: (config % '"마당쇠"', config % '"돌쇠"'),
        house.home.path / ".env": ("# Keys\nDISH=국수\n", "# Keys\nDISH=국수\nNEXT='냉면'\n"),
        house.workspace / "IDENTITY.md": ("# 소개\nName: 마당쇠\n", "# 소개\nName: 돌쇠\n"),
        house.workspace / "MEMORY.md": ("# Facts\n- 국수\n", "# Facts\n- 국수\n- 냉면\n"),
        house.workspace / "memory/2026-03-02.md": ("# Today\n- 국수", "# Today\n- 국수\n- 냉면\n"),
    }
    (house.workspace / "memory").mkdir()
    for path, (before, _) in files.items():
        path.write_bytes(saved(way, before))
    set_name(loaded := load_config(house.home, house.env), "main", "돌쇠")
    save_variables(house.home, {"NEXT": "냉면"})
    change_curated(house.workspace, lambda lines: [*lines, "- 냉면"])
    append_note(MemoryScope(loaded, "main"), date(2026, 3, 2), "냉면")
    assert {path: path.read_bytes() for path in files} == {path: saved(way, it[1]) for path, it in files.items()}


def test_a_config_in_cp949_becomes_utf_8_for_a_value_that_it_cannot_hold(house):
    house.home.config_file.write_bytes(saved("cp949", "// 우리 집 설정\n{}\n"))
    with edit_config(house.home, house.env) as draft:
        draft.set(("agents", "entries", "main", "name"), "🍲")
    assert house.home.config_file.read_bytes().startswith("// 우리 집 설정\r\n".encode("utf-8-sig"))
    assert load_config(house.home, house.env).agent().name == "🍲"
