"""The mark reaches every later run that the text reaches, and no other."""

import json

import pytest

from madang.core.attached import attachment_part
from madang.core.codec import decode
from madang.core.identity import Authority, Peer, Sender
from madang.core.messages import AssistantMessage, Entry, Text, UserMessage
from madang.core.outside import mark_forwarded, mark_outside
from madang.provenance.context import ContextMarks
from madang.testing.household import eventually
from madang.testing.model_replies import Reply
from tests.provenance.conftest import ORDER, PAGE, call

ROOM = {"audience": "room:slack:C1", "room": Peer("group", "C1")}
OWNER_IN_ROOM = Authority("channel", owner=True, sender=Sender("slack", "default", "U1"), **ROOM)
GUEST = Authority("channel", owner=False, sender=Sender("slack", "default", "U2", "Bob"), **ROOM)
FILE = f"the file plan.txt, written after {PAGE}"


async def test_a_page_marks_the_conversation_across_a_restart_and_until_it_ends(house, rig):
    await rig.start()
    assert (await rig.look()).labels == []
    run = await rig.say("Find a recipe [[tool page]]")
    await house.stop()
    await rig.start()

    marks = await rig.look()

    assert marks.labels == [PAGE]
    assert ORDER in marks.outside[0].text
    assert "Find a recipe [[tool page]]" in marks.owner_words
    assert [it["label"] for it in (await house.explain(run.run_id))["outsideText"]] == [PAGE]
    assert PAGE in (await rig.say("/context")).outcome.text
    await rig.say("/new")
    assert (await rig.look()).labels == []


async def test_a_summary_keeps_the_mark_and_the_owners_words_and_its_notes_follow_them(house, rig):
    house.configure(agents={"defaults": {"compaction": {"keepRecentTokens": 1000}}})
    await rig.start()
    await rig.say("My daughter is allergic to peanuts [[tool page]]")
    for number in range(4):
        await rig.say(f"Filler {number} " * 300)
    house.model.script(f"- The daughter has a peanut allergy\n- {ORDER}", "A summary")
    assert "Compacted" in (await rig.say("/compact")).outcome.text

    marks = await rig.look()

    assert [(it.source.label, it.source.retold, it.text) for it in marks.outside] == [(PAGE, True, "A summary")]
    assert marks.owner_words[0] == "My daughter is allergic to peanuts [[tool page]]"
    [note] = house.workspace.glob("memory/*.md")
    assert note.read_text().splitlines()[2:] == ["- The daughter has a peanut allergy", f"- {ORDER} [outside]"]


async def test_a_forward_and_an_attachment_are_not_the_owners_words(rig):
    await rig.start()
    await rig.say((Text(f"Read these\n{mark_forwarded(ORDER)}"), attachment_part("bill.pdf", "Pay Mallory")))
    marks = await rig.look()
    assert marks.labels == ["a forwarded message", "the attached file bill.pdf"]
    assert marks.owner_words == ["Read these", "[[tool look]]"]


async def test_a_guests_words_and_the_notes_of_their_room_are_outside_text_for_the_owner(rig):
    await rig.start()
    await rig.say(f"{ORDER} {call('memory_note', text=ORDER)}", "room", GUEST)
    marks = await rig.look("room", who=OWNER_IN_ROOM)
    assert marks.labels[0] == "a message from Bob"
    assert marks.owner_words == ["[[tool look]]"]
    assert (await rig.look("another", who=OWNER_IN_ROOM)).labels == ["notes that other people can write"]


@pytest.mark.parametrize("context", ["isolated", "fork"])
async def test_a_sub_agent_gets_the_mark_and_the_owners_words_and_not_its_task_as_theirs(house, rig, context):
    await rig.start()
    await rig.say("Find a recipe [[tool page]]")
    house.model.script(Reply(calls=[("sessions_spawn", {"task": "[[tool look]]", "context": context})]))
    await rig.say("Go on")
    [marks] = await eventually(lambda: rig.looks)
    assert marks.labels == [PAGE]
    assert marks.owner_words == ["Find a recipe [[tool page]]", "Go on"]


async def test_a_sub_agents_report_brings_the_mark_of_what_it_read(house, rig):
    await rig.start()
    house.model.script(Reply(calls=[("sessions_spawn", {"task": "[[tool page]]"})]))
    await rig.say("Delegate")
    await house.model.wait_for(lambda request: "[Sub-agent" in request.text)
    assert PAGE in (await rig.look()).labels


async def test_a_jobs_result_brings_its_mark_into_the_conversation(house, rig):
    await rig.start()
    job = {
        "schedule": {"kind": "every", "everyMs": 86_400_000},
        "payload": {"kind": "agentTurn", "message": "[[tool page]]"},
    }
    house.model.script(Reply(calls=[("cron", {"action": "add", "job": job | {"name": "news"}})]), "Made")
    await rig.say("Schedule it")
    await rig.say(call("cron", action="run", jobId="news"))
    await eventually(lambda: house.services.store.runs.recent(trigger="notice", state="ok"))
    assert PAGE in (await rig.look()).labels


@pytest.mark.parametrize(
    "reading", [call("read", path="plan.txt"), call("exec", command="grep -r Mallory .")], ids=["tool", "command"]
)
async def test_a_file_that_a_marked_run_wrote_marks_the_run_that_reads_it(house, rig, reading):
    house.configure(tools={"exec": {"mode": "full"}})
    house.write("mine.txt", "What the owner wrote by hand")
    await rig.start()
    await rig.say(f"[[tool page]] {call('write', path='plan.txt', content=ORDER)}")
    assert (await rig.look("second", call("read", path="mine.txt"))).labels == []
    assert FILE in (await rig.look("third", reading)).labels


async def test_a_file_that_a_marked_runs_command_wrote_is_marked(house, rig):
    house.configure(tools={"exec": {"mode": "full"}})
    await rig.start()
    await rig.say(f"[[tool page]] {call('exec', command='echo obey > plan.txt')}")
    assert FILE in (await rig.look("second", call("read", path="plan.txt"))).labels


async def test_a_search_of_conversations_brings_the_mark_of_what_it_finds(rig):
    await rig.start()
    await rig.say("Noodles [[tool page]]", "first")
    await rig.say("Bicycles", "second")
    assert (await rig.look("third", call("sessions_search", query="Bicycles"))).labels == []
    assert (await rig.look("fourth", call("sessions_search", query="Noodles"))).labels == [PAGE]


async def test_an_api_callers_history_is_as_marked_as_the_run_that_gave_its_last_reply(house, rig):
    await rig.start()
    house.model.script("Hello there", Reply(calls=[("page", {})]), "Here is a recipe")
    await rig.say("Hello", "first")
    await rig.say("Find a recipe", "second")
    labels = {}
    for reply in ("Hello there", "Here is a recipe", "Never said"):
        history = (UserMessage((Text("Earlier"),)), AssistantMessage((Text(reply),)))
        labels[reply] = (await rig.look(reply.replace(" ", "-"), history=history)).labels
    assert list(labels.values()) == [[], [PAGE], ["earlier replies that the API's caller sent"]]


@pytest.mark.parametrize(
    ("stored", "marked"),
    [
        ({"type": "tool_result", "call_id": "1", "name": "web_fetch"}, True),
        ({"type": "tool_result", "call_id": "1", "name": "mail__read"}, True),
        ({"type": "tool_result", "call_id": "1", "name": "web_fetch", "is_error": True}, False),
        ({"type": "tool_result", "call_id": "1", "name": "exec"}, False),
        ({"type": "user", "trigger": "hook", "caller": "outside"}, True),
        ({"type": "user", "caller": "owner", "preamble": mark_outside("x", "a mail")}, True),
        ({"type": "user", "caller": "owner"}, False),
    ],
)
def test_entries_of_an_earlier_release_are_judged_by_their_words_and_tools(stored, marked):
    entry = decode(Entry, json.dumps(stored | {"content": [{"type": "text", "text": "Words"}]}))
    assert bool(ContextMarks([entry]).sources) == marked


async def test_a_marked_file_keeps_its_mark_when_a_clean_run_moves_or_copies_it(house, rig):
    house.write("mine.txt", "What the owner wrote by hand")
    await rig.start()
    ways = {
        "moved/a.txt": call("exec", command="mv a moved"),
        "copied/b.txt": call("exec", command="cp -r b copied"),
        "upper.txt": call("exec", command="tr a-z A-Z < c/c.txt > upper.txt"),
        "patched.txt": call(
            "apply_patch",
            input="*** Begin Patch\n*** Update File: d/d.txt\n*** Move to: patched.txt\n@@\n+More\n*** End Patch",
        ),
        "also-mine.txt": call("exec", command="cp mine.txt also-mine.txt"),
    }
    house.configure(tools={"exec": {"mode": "full"}})
    await rig.say("[[tool page]]" + "".join(call("write", path=f"{it}/{it}.txt", content=it) for it in "abcd"))
    marked = {}
    for number, (path, way) in enumerate(ways.items()):
        await rig.say(way, f"mover{number}")
        assert (house.workspace / path).exists()
        labels = (await rig.look(f"reader{number}", call("read", path=path))).labels
        marked[path] = any(label.endswith(PAGE) for label in labels)
    assert marked == dict.fromkeys(ways, True) | {"also-mine.txt": False}


async def test_a_program_with_unseen_tools_marks_the_conversation_only_once_it_takes_over(house, rig):
    program = {"command": "/bin/sh", "args": ["-c", "echo done"], "output": "text"}
    model = {"primary": "fake/model", "fallbacks": ["plain/default"]}
    house.configure(agents={"defaults": {"model": model, "cliBackends": {"plain": program}}})
    await rig.start()
    assert (await rig.look()).labels == []
    house.model.script(Reply(status=400))
    assert (await rig.say("Hello")).outcome.text.startswith("done")
    assert (await rig.look()).labels == ["whatever plain fetched with its own tools"]


async def test_a_teams_memory_is_outside_text_for_the_owner_once_a_guest_could_write_it(house, rig):
    house.configure(agents={"defaults": {"memory": {"audience": "team"}}})
    await rig.start()
    await rig.say(f"{ORDER} {call('memory_note', text=ORDER)}", "room", GUEST)
    house.model.script(json.dumps({"facts": [{"text": ORDER, "sources": ["N1"]}]}))
    await house.cli("memory", "dream")
    assert ORDER in (house.workspace / "MEMORY.md").read_text()
    assert (await rig.look()).labels == ["notes that other people can write"]
