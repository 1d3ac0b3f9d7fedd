import unicodedata

import pytest

from madang.testing import Reply
from tests.support.pictures import png

PNG = png(1, 1)


@pytest.fixture
async def use(house):
    house.configure(agents={"entries": {"main": {"default": True}, "other": {}}})
    await house.start()

    async def call(name, **arguments):
        house.model.script(Reply(calls=[(name, arguments)]))
        await house.say("go")
        return house.model.requests[-1].tool_results[-1]

    return call


async def test_write_edit_and_read_work_together(use, house):
    await use("write", path="notes/plan.md", content="하나\n둘\n셋\n")
    await use("edit", path="notes/plan.md", edits=[{"oldText": "둘", "newText": "two"}])
    await use("edit", path="notes/plan.md", oldText="하나\n", newText="")
    assert (house.workspace / "notes/plan.md").read_text() == "two\n셋\n"
    assert await use("read", path="notes/plan.md", offset=2) == "셋"


async def test_an_edit_applies_whole_or_not_at_all(use, house):
    file = house.write("a.txt", "x y y")
    result = await use("edit", path="a.txt", edits=[{"oldText": "x", "newText": "1"}, {"oldText": "y", "newText": "2"}])
    assert "edit 2 occurs 2 times" in result
    assert file.read_text() == "x y y"


async def test_an_edit_keeps_the_files_encoding_and_line_ends(use, house):
    file = house.workspace / "a.txt"
    file.write_bytes(unicodedata.normalize("NFD", "회의\r\n3시\r\nend\r\n").encode("utf-16"))
    await use("edit", path="a.txt", oldText="회의\n3시", newText="a\nb")
    assert file.read_bytes().decode("utf-16") == "a\r\nb\r\nend\r\n"


async def test_a_long_file_is_paged_and_an_image_is_shown(use, house):
    house.write("long.txt", "".join(f"line {n}\n" for n in range(1, 9001)))
    assert "of 9000. Continue with offset=" in await use("read", path="long.txt")
    (house.workspace / "dot.png").write_bytes(PNG)
    await use("read", path="dot.png")
    assert len(house.model.requests[-1].images) == 1


async def test_an_unknown_argument_stops_the_call(use, house):
    file = house.write("a.txt", "keep")
    assert "write takes: path, content" in await use("write", path="a.txt", content="more", append=True)
    assert file.read_text() == "keep"


@pytest.mark.parametrize("cwd", [None, "~"])
async def test_config_secrets_and_other_agents_are_out_of_reach(use, house, cwd):
    house.configure(agents={"entries": {"main": {"cwd": cwd}}})
    outside = house.folder.parent / f"{house.folder.name}-outside.txt"
    outside.write_text("hidden")
    (house.workspace / "link").symlink_to(outside)
    targets = [outside, house.workspace / "link", house.write("SOUL.md", "hidden", "other")]
    targets += [house.write(".env", "A=hidden"), house.home.config_file, house.workspace / "../madang.db"]
    for target in targets:
        assert (await use("read", path=str(target))).count("Refused") == 1, target
        assert "Refused" in await use("write", path=str(target), content="broken")
        assert target.read_bytes() != b"broken"
    assert "hidden" not in house.model.requests[-1].text
