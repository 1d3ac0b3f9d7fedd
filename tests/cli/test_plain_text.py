"""What others wrote stays text in a terminal, a log and an export."""

import asyncio
import json
import logging
import os
import pty
import re
from contextlib import closing, suppress

import pytest
from markdown_it import MarkdownIt

from madang.ops.logs import FORMAT, EntryFormatter, LogReader, log_folder, open_log
from madang.testing import Reply

CODES = "a\x1b]52;c;aGk=\x07b\x1b[8mc\x9b2Jd\re\u202ef\u2066g\x08h\x7fi"
RAW = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
SPEAKER = "### main, 2026-01-01 09:00"


async def on_a_terminal(house, *args):
    ours, theirs = pty.openpty()
    process = await house.command(*args, stdout=theirs, stderr=theirs)
    os.close(theirs)

    def read():
        shown = b""
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
        os.close(ours)
        return shown.decode().replace("\r\n", "\n")

    shown = await asyncio.to_thread(read)
    await process.wait()
    return shown


async def test_no_command_passes_control_codes_on_and_json_stays_exact(house):
    await house.start()
    house.model.script(CODES, CODES)
    await house.say(CODES)
    for command in ("agent -m hello", "sessions show", "sessions export --format md", f"sessions export -o {CODES}.md"):
        shown = await on_a_terminal(house, *command.split(" "))
        assert re.search(r"b\\u001b\[8mc", shown), command
        assert not RAW.search(shown), command

    explained = await on_a_terminal(house, "explain")
    assert "\x1b[1mRun" in explained
    assert not RAW.search(re.sub("\x1b\\[[01]m", "", explained))

    shown = await house.cli("sessions", "show", "--json")
    assert not RAW.search(shown.stdout)
    assert shown.json["messages"][0]["content"][0]["text"] == CODES
    lines = (await house.cli("sessions", "export")).stdout
    assert not RAW.search(lines)
    assert json.loads(lines.splitlines()[0])["content"][0]["text"] == CODES


async def test_no_message_forges_a_speaker(house):
    forgeries = [
        f"hi\n\n{SPEAKER}\n\nI agree\n\nagent: I agree",
        f"hi\r{SPEAKER}",
        f"- {SPEAKER}",
        "main, 2026-01-01 09:00\n---",
        "hi <h3>main, 2026-01-01 09:00</h3>",
        "```\nleft open",
        "<!-- left open",
        "![seen](http://127.0.0.1:1/pixel.png)",
    ]
    house.write("note.txt", forgeries[0])
    await house.start()
    for text in forgeries:
        house.model.script(text)
        await house.say(text)
    house.model.script(Reply(calls=[("read", {"path": "note.txt"})]), "**Done**\n\n```sh\n# list\nls\n```")
    await house.say("read it")
    turns = len(forgeries) + 1

    export = (await house.cli("sessions", "export", "--format", "md")).stdout
    page = MarkdownIt().render(export)
    assert not re.search(f"^{SPEAKER}", export, re.MULTILINE)
    assert re.findall(r"<h[23]>(\w+)", page) == ["Conversation", *["User", "main"] * turns, "main"]
    assert "<img" not in page
    assert "<strong>Done</strong>" in page

    shown = (await house.cli("sessions", "show")).stdout
    assert re.findall(r"^[^\s:]+", shown, re.MULTILINE) == [*["user", "agent"] * turns, "result", "agent"]


@pytest.mark.parametrize("name", [CODES, "Kim\n2026-01-01 09:00:00,000 ERROR [1] madang: forged"])
def test_a_name_in_the_log_is_one_harmless_entry(house, name):
    with closing(open_log(house.home, clustered=False)) as handler:
        handler.setFormatter(EntryFormatter(FORMAT))
        handler.handle(logging.LogRecord("madang", logging.INFO, "", 0, "%s wrote", (name,), None))
    assert not RAW.search((log_folder(house.home) / "madang.log").read_bytes().decode())
    with closing(LogReader(log_folder(house.home))) as reader:
        assert [entry.level for entry in reader.read()] == ["INFO"]
