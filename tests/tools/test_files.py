import io
import json
import os
import re
from pathlib import Path

import pytest
from PIL import Image

from madang.core.identity import Authority, Sender
from madang.testing.clock import FakeClock
from madang.tools.define import tool
from tests.support.extra_tools import add_tools
from tests.support.pictures import png


def patch(*lines):
    return "\n".join(("*** Begin Patch", *lines, "*** End Patch"))


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_ls_lists_only_what_may_be_read(house, call):
    for name in ("b.txt", "문서/a.md", ".env"):
        house.write(name, "12345")
    (house.workspace / "out").symlink_to(house.home.config_file)
    await house.start()
    assert await call("ls") == "b.txt (5 bytes)\n문서/\n[2 more that this conversation may not read.]"
    assert "first 1 of 4" in await call("ls", limit=1)
    assert "Refused" in await call("ls", path="..")
    assert "Use read" in await call("ls", path="b.txt")


async def test_a_guest_gets_no_files_and_no_browser(house, call):
    house.write("plans.txt", "a\n")
    (house.workspace / "me.png").write_bytes(png(8, 8))
    await house.start()
    guest = Authority("channel", False, "person:chat:7", Sender("chat", "default", "7"))
    for name, arguments in {
        "ls": {},
        "view_image": {"path": "me.png"},
        "apply_patch": {"input": patch("*** Delete File: plans.txt")},
        "browser": {"action": "status"},
    }.items():
        assert "tools.toolsBySender" in await call(name, "guest", guest, **arguments)
    assert (house.workspace / "plans.txt").exists()
    assert "data:image" not in json.dumps(house.model.requests[-1].body)


async def test_a_patch_adds_updates_moves_and_deletes(house, call):
    house.write("run.sh", "one() {\n  echo x\n}\n\ntwo() {\n  echo x\n}").chmod(0o755)
    house.write("old.txt", "gone")
    (house.workspace / "memo.txt").write_bytes("첫째 줄입니다\r\n둘째 줄입니다\r\n".encode("cp949"))
    await house.start()
    await call("read", path="old.txt")
    text = patch(
        *("*** Add File: new/a.txt", "+hello", "+", "+world", ""),
        *("*** Update File: run.sh", "*** Move to: bin/run.sh", "@@ two() {", "-echo x", "+  echo y", " }"),
        *("*** Update File: memo.txt", "@@", " 첫째 줄입니다", "+사이", "@@", "+끝", "*** End of File"),
        "*** Delete File: old.txt",
    )
    assert "Moved run.sh to bin/run.sh" in await call("apply_patch", input=text)
    assert files(house.workspace) == {
        "new/a.txt": b"hello\n\nworld\n",
        "bin/run.sh": b"one() {\n  echo x\n}\n\ntwo() {\n  echo y\n}",
        "memo.txt": "첫째 줄입니다\r\n사이\r\n둘째 줄입니다\r\n끝\r\n".encode("cp949"),
    }
    assert os.access(house.workspace / "bin/run.sh", os.X_OK)


async def test_hunks_may_share_an_anchor_that_is_only_the_start_of_its_line(house, call):
    file = house.write("a.py", "def one():\n  a\ndef two(x):\n  a\n  b\n  c\n")
    await house.start()
    hunks = ("@@ def one():", "+  first", "@@ def two", "-  a", "+  A", "@@ def two", "-  c", "+  C")
    await call("apply_patch", input=patch("*** Update File: a.py", *hunks))
    assert file.read_text() == "def one():\n  first\n  a\ndef two(x):\n  A\n  b\n  C\n"


async def test_a_patch_with_one_bad_part_changes_nothing(house, call):
    house.write("a.txt", "a\n")
    (house.workspace / "link").symlink_to(house.write("b.txt", "b\n"))
    await house.start()
    before = files(house.workspace)
    for bad, cause in [
        (("*** Update File: b.txt", "@@", "-c", "+d"), "hunk 1 of b.txt"),
        (("*** Update File: b.txt", "*** Move to: ../moved.txt"), "Refused"),
        (("*** Add File: .env", "+A=1"), "Refused"),
        (("*** Add File: b.txt", "+new"), "already exists"),
        (("*** Add File: b.txt/c.txt", "+new"), "could not be written"),
        (("*** Add File: c.txt", "no plus"), "line 6 of the patch"),
        (("*** Delete File: c.txt",), "does not exist"),
        (("*** Delete File: link",), "symbolic link"),
    ]:
        assert cause in await call("apply_patch", input=patch("*** Update File: a.txt", "-a", "+z", *bad))
        assert files(house.workspace) == before
    assert "Begin Patch" in await call("apply_patch", input="--- a.txt\n+++ a.txt")


async def test_deleting_a_link_that_is_named_from_the_home_folder_spares_its_target(house, call, monkeypatch):
    target = house.write("b.txt", "b\n")
    (house.workspace / "link").symlink_to(target)
    await house.start()
    monkeypatch.setenv("HOME", str(house.workspace))
    answer = await call("apply_patch", input=patch("*** Delete File: ~/link"))
    assert target.exists()
    assert "symbolic link" in answer


async def test_view_image_shows_a_picture_and_scales_a_large_one(house, call):
    small, large = png(8, 8), io.BytesIO()
    Image.new("RGB", (2000, 800), "blue").save(large, "PNG", compress_level=0)
    (house.workspace / "small.png").write_bytes(small)
    (house.workspace / "large.png").write_bytes(large.getvalue())
    (house.folder / "outside.png").write_bytes(small)
    await house.start()
    assert "Refused" in await call("view_image", path=str(house.folder / "outside.png"))
    assert "cannot be read" in await call("view_image", path=str(house.write("a.png", "text")))
    await call("view_image", paths=["small.png", "large.png"])
    sent = json.dumps(house.model.requests[-1].body)
    assert re.findall(r"data:(image/\w+)", sent) == ["image/png", "image/png"]
    assert len(sent) < 200_000


async def test_session_status_gives_the_local_time_and_only_this_session(house, call):
    house.configure(agents={"defaults": {"userTimezone": "Asia/Seoul"}})
    await house.start(FakeClock(1_800_000_000))
    status = await call("session_status")
    assert "Friday 2027-01-15 17:00 +0900" in status
    assert "fake/model" in status
    assert "Only this session" in await call("session_status", sessionKey="agent:main:other")
    await call("session_status", model="fake/other")
    await house.say("Hello")
    assert house.model.requests[-1].model == "other"


@pytest.fixture
async def flood(house):
    @tool()
    async def flood(ctx):
        """Says a lot."""
        return "\n".join(f"row {number} fake-model-key" for number in range(9000))

    async def source(run):
        return [flood]

    add_tools(await house.start(), source)


async def test_a_large_result_is_cut_and_kept_whole_for_its_own_session(house, flood, call):
    (stale := house.home.path / "results/other/old.txt").parent.mkdir(parents=True)
    stale.touch()
    os.utime(stale, (0, 0))
    result = await call("flood")
    path, offset = re.search(r"is in (\S+); read it from offset=(\d+)", result).groups()
    kept = Path(path).read_text()
    assert len(result) <= 16_000
    assert result.startswith("row 0 ")
    assert "row 8999" in result
    assert kept.count("row ") == 9000
    assert "fake-model-key" not in kept
    assert (await call("read", path=path, offset=int(offset))).startswith(f"row {int(offset) - 1} ")
    assert "Refused" in await call("read", session="other", path=path)
    assert "Refused" in await call("write", path=path, content="x")
    assert not stale.exists()


async def test_a_result_that_cannot_be_kept_says_so(house, flood, call):
    (house.home.path / "results").write_text("in the way")
    assert "could not be kept" in await call("flood")
