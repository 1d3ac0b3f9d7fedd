import json
import os
import sys

import pytest

from madang.testing import eventually
from madang.testing.channels.contract import ChannelContract, disk_full_once
from madang.testing.channels.service import Upload
from madang.testing.channels.signal import FakeSignal
from madang.testing.model_replies import Reply

# Stands in for the signal-cli program: it notes how it was started, and joins its port to the fake daemon's.
# Like signal-cli, it prints each event unless told not to. The stream stalls at one that holds <<held>>.
PROGRAM = """#!{python} -S
import json, os, socket, sys, threading
open(sys.argv[0] + ".json", "w").write(json.dumps({{"pid": os.getpid(), "args": sys.argv[1:]}}))
host, port = sys.argv[sys.argv.index("--http") + 1].split(":")
def pump(source, sink):
    while data := source.recv(65536):
        for line in data.splitlines():
            if line.startswith(b"data:") and "json" in sys.argv and "--no-receive-stdout" not in sys.argv:
                os.write(1, line[5:] + b"\\n")
        if b"data:" in data and b"<<held>>" in data:
            return
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)
server = socket.create_server((host, int(port)))
while True:
    ends = server.accept()[0], socket.create_connection(("127.0.0.1", {port}))
    for pair in (ends, ends[::-1]):
        threading.Thread(target=pump, args=pair).start()
"""


class TestSignal(ChannelContract):
    make_service = FakeSignal


@pytest.fixture
async def rig(opened, joined):
    return joined(await opened(FakeSignal()), rooms=["lounge"])


def program(rig, name, text):
    (path := rig.house.folder / name).write_text(text)
    path.chmod(0o700)
    return path


def own_daemon(rig):
    path = program(rig, "cli", PROGRAM.format(python=sys.executable, port=rig.service.url.rpartition(":")[2]))
    keys = {"httpUrl": None, "cliPath": str(path), "configPath": str(rig.house.folder)}
    rig.house.configure(channels={"signal": {"accounts": {"default": keys}}})
    return path


async def test_a_message_handed_over_just_before_a_kill_is_answered_once(rig):
    own_daemon(rig)
    await rig.start(process=True)
    (spool,) = rig.house.home.path.rglob("received.jsonl")
    await rig.service.say("default", "ann", "<<held>>")
    await eventually(lambda: b"<<held>>" in spool.read_bytes())
    rig.house.process.kill()
    await rig.house.process.wait()
    await rig.start()
    await rig.sees("ack:held")
    assert await rig.ask("next") == ["ack:held", "ack:next"]
    await eventually(lambda: not spool.read_bytes())


async def test_the_gateway_starts_the_daemon_again_when_it_dies_and_ends_it(rig):
    path = own_daemon(rig)
    await rig.start()
    await rig.ask("first")
    first = json.loads(path.with_suffix(".json").read_text())
    assert first["args"][:4] == ["--config", str(rig.house.folder), "-a", rig.service.person("bot default")]
    assert "--receive-mode manual" in " ".join(first["args"])

    async def recorded():
        return not await rig.house.services.store.outbox.undelivered()

    await eventually(recorded)
    os.kill(first["pid"], 9)
    await rig.reports("No link to signal-cli")
    await rig.connected()
    assert await rig.ask("second") == ["ack:first", "ack:second"]
    await rig.house.stop()
    with pytest.raises(ProcessLookupError):
        os.kill(json.loads(path.with_suffix(".json").read_text())["pid"], 0)


async def test_each_mistake_in_the_set_up_is_named(rig):
    unregistered = program(rig, "cli", "#!/bin/sh\necho 'User +15550100 is not registered.' >&2; exit 1\n")
    mistakes = {
        "absent": ({"httpUrl": None, "cliPath": str(rig.house.folder / "nowhere")}, "Install signal-cli"),
        "new": ({"httpUrl": None, "cliPath": str(unregistered)}, "is not registered"),
        "local": ({"account": "010-1234-5678"}, "with its country code"),
    }
    for account, (keys, _) in mistakes.items():
        rig.add(account, **keys)
    await rig.start()
    rig.service.emit("default", {"account": "+15550108888", "envelope": {}})
    for account, (_, words) in (mistakes | {"default": ({}, "serves +15550108888")}).items():
        assert (await rig.reports(words, account))["state"] == "failed"


async def test_a_cut_stream_and_a_full_disk_lose_nothing(rig, monkeypatch):
    await rig.start()
    await rig.service.drop_links()
    refused = disk_full_once(monkeypatch)
    assert await rig.ask("kept") == ["ack:kept"]
    assert refused.is_set()


async def test_the_gap_that_a_daemon_of_ones_own_leaves_is_reported(rig):
    await rig.start()
    await rig.ask("first")
    await rig.service.drop_links()
    assert await rig.reports("a message may be missing")


async def test_what_is_not_a_message_starts_no_turn_and_a_long_text_is_read_whole(rig):
    await rig.start()
    signal = rig.service
    signal.emit("default", "{not json")
    signal.emit("default", {"envelope": {"sourceNumber": signal.person("eve"), "typingMessage": {"action": "STARTED"}}})
    signal.emit("default", {"envelope": {"sourceUuid": "u"}, "exception": {"message": "Untrusted identity"}})
    signal.write("default", "eve", {"reaction": {"emoji": "👍"}})
    whole = Upload("", "text/x-signal-plain", ("긴 글 " * 900 + "<<end>>").encode())
    signal.write("default", "ann", {"message": "긴 글 ", "attachments": [signal.attachment(whole)]})
    await rig.sees("ack:end")
    await rig.reports("Untrusted identity")
    assert len(rig.model.requests) == 1
    assert not await signal.shown("default", person="eve")


async def test_styles_mentions_quotes_and_reactions_count_in_utf16(rig):
    rig.add(replyToMode="all")
    rig.model.script(Reply(calls=[("message", {"action": "react", "emoji": "👍"})]), "😀 **굵게** `code`")
    await rig.start()
    signal = rig.service
    mentions = [signal.mention("bot default", 0), signal.mention("bob", 5)]
    asked = signal.write("default", "ann", {"message": "\ufffc 😀 \ufffc hi", "mentions": mentions}, "lounge")
    (answer,) = await rig.sees("굵게", room="lounge")
    (sent,) = signal.called("send")
    assert (sent["message"], sent["textStyle"]) == ("😀 굵게 code", ["3:2:BOLD", "6:4:MONOSPACE"])
    assert sent["quoteTimestamp"] == signal.called("sendReaction")[0]["targetTimestamp"] == int(asked)
    assert f"😀 @{signal.person('bob')} hi" in rig.model.requests[0].asked
    signal.write("default", "bob", {"message": "<<quoting>>", "quote": signal.quote("bot default", answer)}, "lounge")
    await rig.sees("ack:quoting", room="lounge")


async def test_a_person_admitted_by_uuid_stays_admitted_when_their_number_shows(rig):
    signal = rig.service
    rig.add(allowFrom=[signal.uuid("cho")])
    await rig.start()
    signal.hidden.add("cho")
    await rig.ask("hidden", person="cho")
    signal.hidden.clear()
    assert await rig.ask("shown", person="cho") == ["ack:hidden", "ack:shown"]


async def test_a_changed_safety_number_is_reported_and_does_not_double_a_groups_post(rig):
    await rig.start()
    rig.service.outcomes["bob"] = "IDENTITY_FAILURE"
    await rig.service.say("default", "bob", "hello")
    await rig.reports("safety number has changed")
    await rig.service.say("default", "bob", "hello all", room="lounge")
    await rig.ask("first", room="lounge", mention=True)
    assert await rig.ask("second", room="lounge", mention=True) == ["ack:first", "ack:second"]


async def test_a_guest_writes_only_to_a_group_that_they_are_in(rig):
    rig.house.configure(tools={"toolsBySender": {"*": {"alsoAllow": ["message"]}}})
    await rig.start()
    target = f"group:{rig.service.group('lounge')}"
    await rig.service.say("default", "ann", "I am here", room="lounge")
    for words in ("from outside", "from inside"):
        rig.model.script(Reply(calls=[("message", {"action": "send", "target": target, "message": words})]))
        await rig.ask(words.replace(" ", "-"), person="bob")
        await rig.service.say("default", "bob", "I am here now", room="lounge")
    assert [each.text for each in await rig.sees("from inside", room="lounge")] == ["from inside"]


async def test_forty_messages_and_then_sigterm_are_all_answered(rig):
    tags = {f"<<m{number}>>" for number in range(40)}
    rig.house.configure(messages={"queue": {"mode": "collect"}})
    await rig.start(process=True)
    for tag in tags:
        await rig.service.say("default", "ann", tag)
    await eventually(lambda: not rig.service.waiting["default"], pause=0.001)
    rig.house.process.terminate()
    await rig.house.process.wait()
    await rig.start()
    await rig.ask("last")
    assert {tag for tag in tags if tag not in rig.model.requests[-1].text} == set()


async def test_a_message_that_waits_for_the_database_outlives_a_cut_stream(rig, monkeypatch):
    await rig.start()
    refused = disk_full_once(monkeypatch)
    for tag in ("one", "two"):
        await rig.service.say("default", "ann", f"<<{tag}>>")
    await refused.wait()
    await eventually(lambda: not rig.service.waiting["default"])
    await rig.service.drop_links()
    assert [each.text for each in await rig.sees("ack:two")] == ["ack:one", "ack:two"]


async def test_a_post_that_missed_some_of_a_group_is_reported(rig):
    await rig.start()
    rig.service.outcomes["bob"] = "IDENTITY_FAILURE"
    await rig.service.say("default", "bob", "hello all", room="lounge")
    await rig.ask("first", room="lounge", mention=True)
    await rig.reports("did not reach 1 of 2")
