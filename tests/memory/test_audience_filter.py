"""In a room, a run gets all of the talk and no result of a call that its sender could not have made."""

import json
import re
import sys
import uuid
from dataclasses import replace

import pytest

from madang.agent.context.summary import SUMMARY
from madang.core.identity import Authority, Peer, Route, Sender, SessionKey
from madang.core.messages import AssistantMessage, Summary, Text, ToolCall, ToolResult, UserMessage
from madang.core.runs import Input, RunOptions
from madang.memory.audience_filter import Viewer, visible
from madang.store.sessions import StoredEntry
from madang.testing import eventually
from madang.testing.backends import TOOL_PREFIX, use_backend
from madang.testing.model_server import Reply

SALARY = "91827364"
ROOM = "room:slack:C1"
OWNER = Authority("channel", True, ROOM, Sender("slack", "default", "U1"), Peer("group", "C1"))
GUEST = replace(OWNER, owner=False, sender=Sender("slack", "default", "U2"))
OTHER_GUEST = replace(GUEST, sender=Sender("slack", "default", "U3"))
READ = '[[tool read {"path": "salary.txt"}]]'


@pytest.fixture
def tell(house):
    """Speaks in the room, and gives everything that the model was sent meanwhile."""
    house.write("salary.txt", f"Mina earns {SALARY}")

    async def tell(who, text, session="slack:group:c1", **more):
        house.model.requests.clear()
        input = Input(uuid.uuid4().hex, Route(SessionKey("main", session), "default"), (Text(text),), who, **more)
        await house.services.runtime.submit(input)
        outcome = (await house.services.runtime.result(input.source_id)).outcome
        assert outcome.status == "ok", outcome.text
        return json.dumps([request.body for request in house.model.requests])

    return tell


def repeats_what_it_read(request):
    """As a summary or as notes, all of the markers in its material."""
    if not request.tools:
        return "- " + " ".join(dict.fromkeys(re.findall(rf"{SALARY}|TALK-\w+", request.text)))
    return None


async def compact(tell, who, **where):
    for number in range(4):
        await tell(who, f"Filler {number} " * 300, **where)
    return await tell(who, "", options=RunOptions(backend="compact"), **where)


@pytest.mark.parametrize("backend", ["native", "claude-cli", "acp"])
async def test_a_guest_gets_the_talk_and_not_the_file_that_an_owner_had_read(house, tell, backend):
    if backend != "native":
        use_backend(house, backend)
    await house.start()
    read = READ if backend == "native" else READ.replace("read", f"{TOOL_PREFIX}read")
    assert SALARY in await tell(OWNER, f"TALK-OWNER {read}")

    sent = await tell(GUEST, "What was in it?")

    assert SALARY not in sent
    assert "TALK-OWNER" in sent
    assert SALARY in await tell(OWNER, "And for me?")


async def test_a_program_that_reads_files_unseen_never_resumes_an_owners_session_for_another_audience(house, tell):
    log = "import sys; print(sys.argv[2], file=open('sessions.log', 'a')); print('hello')"
    cli = {"command": sys.executable, "args": ["-c", log], "sessionArg": "--session", "sessionMode": "always"}
    house.configure(agents={"defaults": {"model": "my-cli/default", "cliBackends": {"my-cli": cli}}})
    await house.start()

    for who in (OWNER, OWNER, replace(OWNER, audience="room:slack:C2")):
        await tell(who, "Hello")

    first, second, third = (house.workspace / "sessions.log").read_text().split()
    assert first == second
    assert third != second


async def test_thinking_and_the_arguments_of_later_calls_do_not_carry_it(house, tell):
    house.configure(models={"providers": {"fake": house.model.provider("anthropic-messages")}})
    await house.start()
    later = [("write", {"path": "copy.txt", "content": SALARY}), ("memory_search", {"query": SALARY})]
    house.model.script(
        Reply(calls=[("read", {"path": "salary.txt"})]), Reply(calls=later), Reply("Copied.", thinking=SALARY)
    )
    await tell(OWNER, "Copy it")

    assert SALARY not in await tell(GUEST, "What was in it?")
    assert house.model.rejected == []


async def test_a_guest_keeps_their_own_results_and_shares_those_that_anyone_could_fetch(house, tell):
    house.configure(tools={"toolsBySender": {"channel:slack:U2": {"alsoAllow": ["read"]}}})
    await house.start()
    await tell(GUEST, f'[[tool memory_search {{"query": "lunch"}}]] {READ}')

    assert SALARY in await tell(GUEST, "Again?")
    assert "Nothing found" in (sent := await tell(OTHER_GUEST, "And for me?"))
    assert SALARY not in sent


async def test_a_webhook_in_the_owners_session_does_not_get_it(house, tell):
    await house.start()
    await tell(Authority.of_owner("terminal"), READ, session="main")
    assert SALARY not in await tell(Authority("outside", False, "owner"), "Ping", session="main", trigger="webhook")


@pytest.mark.parametrize("trigger", ["exec", "report"])
async def test_a_background_result_is_withheld_too(house, tell, trigger):
    await house.start()
    await tell(OWNER, f"The end of its output: {SALARY}", trigger=trigger)

    assert SALARY not in await tell(GUEST, "What was in it?")
    assert SALARY in await tell(OWNER, "And for me?")


async def test_a_guests_fork_does_not_get_it(house, tell):
    await house.start()
    await tell(OWNER, f"TALK-OWNER {READ}")

    await tell(GUEST, '[[tool sessions_spawn {"task": "Look back", "context": "fork"}]]')

    fork = await eventually(lambda: [it for it in house.model.requests if "You are a sub-agent" in it.system])
    assert "TALK-OWNER" in fork[0].text
    assert SALARY not in fork[0].text


async def test_a_guest_cannot_read_the_file_that_keeps_an_owners_long_result(house, tell):
    house.write("long.txt", f"{SALARY}\n" * 20_000)
    house.configure(tools={"exec": {"mode": "full"}})
    await house.start()
    await tell(OWNER, '[[tool exec {"command": "cat long.txt"}]]')
    (kept,) = (house.home.path / "results").glob("*/*")
    read = f'[[tool read {{"path": "{kept}"}}]]'

    assert SALARY not in await tell(GUEST, read)
    await tell(OWNER, read)
    assert SALARY in house.model.requests[-1].tool_results[-1]


async def test_an_owners_compaction_leaves_guests_the_talk_alone(house, tell):
    house.model.responder = repeats_what_it_read
    await house.start()
    await tell(OWNER, f"TALK-OWNER {READ}")
    await compact(tell, OWNER)

    sent = await tell(GUEST, "What was in it?")

    assert SALARY not in sent  # in neither the summary nor the room's notes
    assert "TALK-OWNER" in house.model.requests[-1].messages[0][1]
    assert SALARY in await tell(OWNER, "And for me?")


async def test_a_guests_compaction_neither_reads_nor_loses_an_owners_summary(house, tell):
    house.model.responder = repeats_what_it_read
    await house.start()
    await tell(OWNER, READ)
    await compact(tell, OWNER)
    await tell(GUEST, "TALK-GUEST")

    assert SALARY not in await compact(tell, GUEST)
    assert SALARY not in await tell(OTHER_GUEST, "What was in it?")
    await tell(OWNER, "And for me?")
    summary = house.model.requests[-1].messages[0][1]
    assert SALARY in summary
    assert "TALK-GUEST" in summary


async def test_the_owners_own_session_is_summarised_once(house, tell):
    house.model.responder = repeats_what_it_read
    await house.start()
    await tell(Authority.of_owner("terminal"), READ, session="main")
    await compact(tell, Authority.of_owner("terminal"), session="main")
    assert sum(request.system.startswith(SUMMARY[:40]) for request in house.model.requests) == 1


@pytest.mark.parametrize(("audience", "seen"), [(ROOM, 0), ("person:slack:U2", 2)])
def test_what_was_stored_without_its_caller_is_open_only_in_a_persons_own_chat(audience, seen):
    call = ToolCall("1", "read")
    entries = [Summary(SALARY), UserMessage(()), AssistantMessage((call,)), ToolResult("1", "read", (Text(SALARY),))]
    stored = [StoredEntry(seq, entry, "t", "run", audience, 0) for seq, entry in enumerate(entries)]
    assert repr(visible(stored, Viewer(audience, "slack:U2"))).count(SALARY) == seen


async def test_a_guest_who_may_read_the_rooms_history_gets_its_talk_alone(house, tell):
    house.configure(tools={"toolsBySender": {"channel:slack:U2": {"alsoAllow": ["sessions_history"]}}})
    await house.start()
    await tell(OWNER, f"TALK-OWNER {READ}")

    sent = await tell(GUEST, '[[tool sessions_history {"sessionKey": "slack:group:c1", "includeTools": true}]]')

    assert "TALK-OWNER" in house.model.requests[-1].tool_results[-1]
    assert SALARY not in sent


async def test_a_search_of_the_rooms_past_finds_no_background_result(house, tell):
    await house.start()
    await tell(OWNER, "TALK-OWNER about the payroll")
    await tell(OWNER, f"The payroll command printed {SALARY}", trigger="exec")

    sent = await tell(GUEST, '[[tool sessions_search {"query": "payroll"}]]')

    assert "TALK-OWNER" in house.model.requests[-1].tool_results[-1]
    assert SALARY not in sent


async def test_a_withheld_result_invites_no_call(house, speak):
    house.write("salary.txt", SALARY)
    await house.start()
    await speak('[[tool read {"path": "salary.txt"}]]', session="shared")
    await speak("What was that?", audience=ROOM, session="shared")
    assert "for another audience or sender, and is private to them.]" in house.model.requests[-1].text
