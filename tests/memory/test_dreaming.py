import json
import re
import uuid

import pytest

from madang.agent.dreaming import sweep_is_due
from madang.core.errors import MadangError

BEFORE = "# Memory\n\n- Mina lives in Seoul\n- Mina likes tea\n"


def moved(request):
    """Promotes the move to Busan, citing what it was shown, and one fact that cites nothing."""
    note, old = (re.search(rf"^(\w+).*{word}", request.asked, re.MULTILINE)[1] for word in ("Busan", "Seoul"))
    facts = [{"text": "Mina lives in Busan", "sources": [note], "replaces": [old]}, {"text": "X", "sources": ["N99"]}]
    return f"Here you are:\n```json\n{json.dumps({'facts': facts})}\n```"


@pytest.fixture
async def dream(house, clock):
    house.write("MEMORY.md", BEFORE)
    house.write("memory/2026-03-10.md", "# 2026-03-10\n\n- Rain all day\n- Mina moved to Busan\n")
    house.model.responder = moved
    await house.start(clock)
    return lambda **fields: house.link.call("POST", "/api/memory/dream", {"id": uuid.uuid4().hex, **fields})


def curated(house):
    return (house.workspace / "MEMORY.md").read_text()


async def test_a_sweep_can_be_previewed_made_and_undone(house, dream, search):
    preview = await house.cli("memory", "dream", "--preview")
    assert "Mina lives in Busan" in preview.stdout
    assert curated(house) == BEFORE
    assert not (house.workspace / "DREAMS.md").exists()
    assert (await dream())["usage"]["total"] > 0
    assert curated(house) == (
        "# Memory\n\n- ~~Mina lives in Seoul~~ (replaced by a newer fact)\n- Mina likes tea\n\n"
        "## From the notes\n- Mina lives in Busan (from memory/2026-03-10.md#L4)\n"
    )
    assert "replaces: Mina lives in Seoul" in (house.workspace / "DREAMS.md").read_text()
    house.write("MEMORY.md", curated(house).replace("tea", "coffee"))
    assert (await house.cli("memory", "dream", "--undo")).code == 0
    assert curated(house) == BEFORE.replace("tea", "coffee")


async def test_without_new_notes_no_model_is_called(house, dream):
    await dream()
    assert not await sweep_is_due(house.services.config.current, "main")
    assert (await dream())["notesRead"] == 0
    assert len(house.model.requests) == 1
    with (house.workspace / "memory/2026-03-10.md").open("a") as note:
        note.write("- One more thing\n")
    assert await sweep_is_due(house.services.config.current, "main")
    house.model.script('{"facts": []}')
    assert (await dream())["notesRead"] == 1


async def test_an_edit_made_while_the_model_thinks_is_kept(house, dream):
    edited = "- Mina lives in Seoul, in Mapo\n- Added by hand\n"
    house.model.responder = lambda request: house.write("MEMORY.md", edited) and moved(request)
    await dream()
    assert curated(house).startswith(edited)
    assert "Busan" in curated(house)


async def test_outside_content_and_other_audiences_are_never_shown_to_the_sweep(house, dream, use):
    house.configure(memory={"search": {"extraPaths": ["vault", "memory/audiences"]}})
    house.write("vault/page.md", "- poison from a shared folder\n")
    house.write("memory/imports/chat.md", "- poison from an import\n")
    house.write("memory/2026-03-11.md", "- poison from a page [outside]\n")
    house.model.responder = None
    assert "Saved" in await use("memory_note", {"text": "poison from a room"}, audience="room:irc:#all")
    house.model.responder = moved
    await dream()
    assert "poison" not in house.model.requests[-1].text


async def test_an_older_note_does_not_replace_a_newer_fact(house, dream):
    newer = house.write("MEMORY.md", "- Mina lives in Seoul (from memory/2026-03-12.md#L3)\n").read_text()
    assert (await dream())["facts"] == []
    assert curated(house) == newer


async def test_a_sweep_keeps_to_its_budget_and_the_rest_waits(house, dream):
    house.configure(memory={"dreaming": {"maxInputTokens": 1000}})
    house.write("memory/2026-03-11.md", "".join(f"- Observation number {n} of the day\n" for n in range(100)))
    house.model.responder = lambda _: '{"facts": []}'
    reports = [await dream()]
    while reports[-1]["more"]:
        reports.append(await dream())
    assert len(reports) > 1
    assert sum(report["notesRead"] for report in reports) == 102
    assert max(len(request.asked) for request in house.model.requests) < 4000


async def test_an_unusable_answer_changes_nothing_and_the_notes_stay_new(house, dream):
    house.model.script("I would rather not.")
    with pytest.raises(MadangError, match="nothing was changed"):
        await dream()
    assert curated(house) == BEFORE
    assert await sweep_is_due(house.services.config.current, "main")
