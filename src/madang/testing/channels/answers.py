"""The part of the contract suite in which the answer is more than text: files, made pictures and large tables."""

import csv
import io

import pytest

from madang.testing.channels.rig import Rig
from madang.testing.channels.service import needs
from madang.testing.image_server import FakeImageServer
from madang.testing.model_replies import Reply

HEADINGS = [f"Quarterly figure {column}" for column in "ABCDEFGHIJKL"]
ROWS = [[f"r{row}c{column}" for column in range(12)] for row in range(110)]
TABLE = "\n".join(f"| {' | '.join(row)} |" for row in (HEADINGS, ["---"] * 12, *ROWS))


async def _received(rig: Rig, *replies: str | Reply) -> tuple[list[str], dict[str, bytes]]:
    """The texts and files of the answer to one message."""
    rig.model.script(*replies)
    await rig.start()
    await rig.service.say("default", "ann", "go")
    await rig.sees(lambda _: True)
    await rig.ask("next")
    await rig.all_sent()
    shown = await rig.service.shown("default", person="ann")
    files = [(file.name, file.data) for each in shown for file in each.files]
    assert len(files) == len(dict(files))
    return [each.text for each in shown if "ack:next" not in each.text], dict(files)


class AnswersContract:
    """`ChannelContract` has these tests too."""

    async def test_a_media_line_and_a_tag_are_acted_on_and_never_shown(self, rig: Rig) -> None:
        rig.add(streaming={"intervalSeconds": 0.02})
        rig.house.write("보고서.txt", "quarterly figures")
        texts, files = await _received(rig, "[[reply_to_current]] Here it is.\nMEDIA:보고서.txt\nMEDIA:lost.pdf")
        said = "\n".join(texts)
        assert "Here it is." in said
        assert "lost.pdf was not sent" in said.replace("`", "")
        assert not [text for text in (*rig.service.ever_shown, said) if "MEDIA" in text or "[[" in text]
        if "files_out" in rig.service.abilities:
            assert files == {"보고서.txt": b"quarterly figures"}
        else:
            assert "takes no files" in said

    @needs("files_out")
    async def test_a_picture_that_was_made_arrives_though_the_model_says_nothing(self, rig: Rig) -> None:
        async with FakeImageServer() as images:
            chosen = {"defaults": {"mediaModels": {"image": "openai/gpt-image-2"}}}
            cost = {"openai": {"models": [{"id": "gpt-image-2", "cost": {"output": 30}}]}}
            rig.house.configure(agents=chosen, models={"providers": images.providers()})
            rig.house.configure(models={"providers": cost})
            _, files = await _received(rig, Reply(calls=[("image_generate", {"prompt": "A heron"})]), "NO_REPLY")
        assert list(files.values()) == images.made

    @needs("files_out")
    async def test_a_large_table_does_not_flood_the_chat(self, rig: Rig) -> None:
        texts, files = await _received(rig, f"Before.\n\n{TABLE}\n\nAfter.")
        assert len(texts) <= 2
        assert "After." in "".join(texts)
        if files:
            assert list(csv.reader(io.StringIO(files["table.csv"].decode("utf-8-sig")))) == [HEADINGS, *ROWS]
        else:  # the service shows tables, as mail does
            assert ROWS[-1][-1] in "".join(texts)

    async def test_without_files_a_large_table_has_its_headings_once(self, rig: Rig) -> None:
        if "files_out" in rig.service.abilities:
            pytest.skip(f"{rig.service.channel} takes files")
        headings = [f"{heading} as it was first reported to the board" for heading in HEADINGS[:6]]
        rows = [row[:6] for row in ROWS[:12]]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * 6, *rows))
        rig.add(textChunkLimit=1000)
        said = " ".join((await _received(rig, table))[0])
        assert said.count(headings[0]) == 1
        assert not [cell for row in rows for cell in row if cell not in said]
