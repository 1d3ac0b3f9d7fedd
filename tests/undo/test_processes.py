"""The commands, other backends, and processes that are killed."""

import asyncio
import subprocess
import sys
import tarfile

import pytest

from madang.config.loading.loader import load_config
from madang.core.clock import SystemClock
from madang.ops.backup import create_backup
from madang.store import open_store
from madang.testing import Reply, eventually
from madang.testing.backends import use_backend
from madang.undo.undoer import Undoer

# The undo of the last run, in a process that kills itself just before the Nth rename.
DYING_UNDO = """
import itertools, os, sys
from madang.cli.main import main
renames, last = itertools.count(1), int(sys.argv.pop())
def die(event, arguments):
    if event == "os.rename" and "workspace" in str(arguments[1]) and next(renames) == last:
        os.kill(os.getpid(), 9)
sys.addaudithook(die)
main()
"""


async def test_the_commands_preview_undo_and_restore(house, chat):
    path = house.write("메모.md", "first\n")
    await chat.start()
    await chat.call("edit", path="메모.md", oldText="first", newText="second")
    preview = (await house.cli("undo", "--dry-run", "--json")).json
    assert preview["undone"][0] == {"kind": "file", "name": str(path), "detail": "restored"}
    assert path.read_text() == "second\n"
    assert (await house.cli("undo")).code == 0
    assert path.read_text() == "first\n"
    await chat.say("next")
    assert "second" not in house.model.requests[-1].text

    version = (await house.cli("history", "메모.md", "--json")).json["changes"][-1]["after"]
    assert (await house.cli("history", "메모.md", version)).stdout == "second\n"
    restored = (await house.cli("history", "메모.md", version, "--restore", "--json")).json
    assert path.read_text() == "second\n"
    await chat.undoer.undo(restored["undoId"])
    assert path.read_text() == "first\n"


async def test_a_backup_leaves_out_the_earlier_versions(house, chat):
    await chat.start()
    await chat.call("write", path="a.txt", content="x")
    with tarfile.open((await create_backup(house.home, house.env)).path) as archive:
        assert [name for name in archive.getnames() if "undo" in name] == []


async def test_a_command_whose_gateway_was_killed_can_be_undone(house, chat):
    path = house.write("a.txt", "before")
    house.configure(tools={"exec": {"mode": "full"}})
    await house.spawn()
    await house.post(
        chat.marker("exec", command="echo after > a.txt; touch new; while [ ! -e ../../go ]; do sleep 0.02; done")
    )
    await eventually((house.workspace / "new").exists)
    await house.kill()
    (house.folder / "go").touch()
    await chat.start()
    await house.model.wait_for(lambda request: "outcome is unknown" in request.text)
    await house.say("is it over?")
    later = house.write("later.txt", "by hand")
    await house.say("/undo")
    if path.read_text() != "before":  # the question was a turn of its own, and not steered into the first
        await house.say("/undo")
    assert path.read_text() == "before"
    assert set(chat.files()) == {path, later}


@pytest.mark.parametrize("renames", [1, 4])
async def test_an_undo_that_is_killed_is_finished_by_the_next_process(house, chat, renames):
    for name in "abcd":
        house.write(f"folder/{name}", name)
    await chat.start()
    before = chat.files()
    await chat.shell("rm -r folder; echo x > folder")
    after = chat.files()
    await house.stop()
    argv = [sys.executable, "-c", DYING_UNDO, "undo", str(renames)]
    assert (await asyncio.to_thread(subprocess.run, argv, env=house.env, check=False)).returncode == -9
    assert chat.files() not in (before, after)
    await house.start()
    assert chat.files() == before


async def test_a_record_that_is_cut_off_before_its_write_leaves_nothing_to_undo(house, chat):
    path = house.write("a.txt", "before")
    await chat.start()

    async def power_cut(changes):
        raise OSError("cut off")

    house.app.recorder.listeners.append(power_cut)
    await chat.call("edit", path="a.txt", oldText="before", newText="after")
    config = load_config(house.home, house.env)
    async with open_store(config) as store:
        report = await Undoer(lambda: config, store, SystemClock()).undo(None)
    assert [it["kind"] for it in report.undone] == ["turn"]
    assert path.read_text() == "before"


@pytest.mark.parametrize("backend", ["claude-cli", "acp"])
async def test_claudes_own_tools_are_undone_and_its_conversation_forgets_the_turn(house, chat, backend):
    use_backend(house, backend, tools=["Bash", "Write"])
    await chat.start()
    own = [
        ("Write", {"file_path": str(house.workspace / "a.txt"), "content": "PLUM"}),
        ("Bash", {"command": "touch b"}),
    ]
    house.model.script(*(Reply(calls=[call]) for call in own), "done")
    await chat.say("PLUM")
    assert len(chat.files()) == 2
    await chat.say("/undo")
    assert not chat.files()
    await chat.say("next")
    assert "PLUM" not in house.model.requests[-1].text


@pytest.mark.parametrize("backend", ["openai-codex", "github-copilot"])
async def test_codex_and_copilot_forget_an_undone_turn(house, chat, backend):
    use_backend(house, backend)
    await chat.start()
    await chat.say("APPLE")
    await chat.say("PLUM")
    await chat.say("/undo")
    await chat.say("next")
    assert "APPLE" in house.model.requests[-1].text
    assert "PLUM" not in house.model.requests[-1].text


async def test_a_program_that_reports_no_calls_is_recorded_for_its_whole_turn(house, chat):
    program = {"command": "/bin/sh", "args": ["-c", "touch made; echo done"], "output": "text"}
    await chat.start(agents={"defaults": {"model": "plain/default", "cliBackends": {"plain": program}}})
    assert await chat.text("hello") == "done"
    assert chat.files()
    await chat.say("/undo")
    assert not chat.files()
