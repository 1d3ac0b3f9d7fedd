"""`MEDIA:` lines and tags: rights, approvals, restarts, and each place where a reply is read."""

import asyncio
import csv
import io
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from madang.channels.render.tables import tables_in
from madang.core.events import TextDelta
from madang.testing import eventually
from madang.testing.channels.answers import TABLE
from madang.testing.channels.kinds import word_document
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.model_replies import Reply


@pytest.fixture
async def rig(opened, joined, house):
    house.write("a b.txt", "figures")
    return joined(await opened(FakeTelegram()))


async def received(rig, person="ann"):
    await rig.ask("end", person=person)
    shown = await rig.service.shown("default", person=person)
    return "\n".join(it.text for it in shown), [(file.name, file.data) for it in shown for file in it.files]


async def answered(rig, *replies, person="ann"):
    rig.model.script(*replies)
    await rig.start()
    await rig.service.say("default", person, "go")
    return await received(rig, person)


@pytest.mark.parametrize(
    ("person", "config", "source", "reason"),
    [
        ("bob", {}, "a b.txt", "Only an owner"),
        ("bob", {"tools": {"toolsBySender": {"*": {"alsoAllow": ["read"]}}}}, "a b.txt", "may use message"),
        ("bob", {}, "https://files.invalid/a.png", "may use message"),
        ("ann", {"tools": {"deny": ["message"]}}, "a b.txt", "denied by tools.deny"),
        ("ann", {"tools": {"deny": ["web_fetch"]}}, "https://files.invalid/a.png", "denied by tools.deny"),
        ("ann", {"channels": {"telegram": {"actions": {"send": False}}}}, "a b.txt", "switched off"),
        ("ann", {}, "../madang.json", "config"),
    ],
)
async def test_what_the_message_tool_could_not_send_is_refused_aloud(rig, person, config, source, reason):
    rig.house.configure(config)
    text, files = await answered(rig, f"Here.\nMEDIA:{source}", person=person)
    assert reason in (text if person == "ann" else str(await rig.house.services.store.runs.recent()))
    assert not files


async def test_a_url_is_fetched_under_the_address_rules(rig):
    async def chart(_):
        return web.Response(body=b"a,b", content_type="text/csv")

    app = web.Application()
    app.router.add_get("/chart", chart)
    async with TestServer(app, host="127.0.0.1") as server:
        line = f"MEDIA:{server.make_url('/chart')}"
        text, files = await answered(rig, line)
        assert "was not sent. Refused" in text
        assert not files
        rig.house.configure(tools={"web": {"fetch": {"ssrfPolicy": {"dangerouslyAllowPrivateNetwork": True}}}})
        rig.model.script(line)
        await rig.service.say("default", "ann", "again")
        shown = await rig.sees(lambda it: it.files)
    assert [(file.name, file.data) for it in shown for file in it.files] == [("chart.csv", b"a,b")]


async def test_each_file_waits_for_its_approval_across_a_restart_and_is_sent_once(rig):
    rig.house.write("c.txt", "more")
    rig.house.configure(approvals={"tools": ["message"]})
    rig.model.script('Both.\nMEDIA:"a b.txt"\nMEDIA:c.txt')
    await rig.start()
    await rig.service.say("default", "ann", "go")
    for name, answer in (("a b.txt", "once"), ("c.txt", "deny")):
        shown = await rig.sees(name)
        assert not [file for it in shown for file in it.files]
        await rig.house.stop()
        await rig.start()
        id = re.search(r"/approve (\w+)", next(it.text for it in shown if name in it.text))[1]
        await rig.service.say("default", "ann", f"/approve {id} {answer}")
    await rig.sees("The owner denied")
    assert len(rig.model.requests) == 1
    assert (await received(rig))[1] == [("a b.txt", b"figures")]


async def test_a_file_is_sent_once_though_it_is_named_three_ways_and_a_post_fails(rig):
    rig.service.fail_next("bad_gateway")
    send = Reply(calls=[("message", {"action": "send", "message": "First.\nMEDIA:a b.txt"})])
    text, files = await answered(rig, send, f"Done.\nMEDIA:./a b.txt\nMEDIA:file://{rig.house.workspace}/a%20b.txt")
    assert "MEDIA" not in text
    assert files == [("a b.txt", b"figures")]


async def test_a_line_beside_a_tool_call_counts(rig):
    _, files = await answered(rig, Reply("MEDIA:a b.txt", calls=[("ls", {})]), "NO_REPLY")
    assert files == [("a b.txt", b"figures")]


@pytest.mark.parametrize(("tag", "quotes"), [("[[reply_to_current]]", True), ("[[reply_to:98765]]", False)])
async def test_a_tag_quotes_a_known_message_and_its_preview_gives_way(rig, tag, quotes):
    rig.add(streaming={"intervalSeconds": 0.02}, replyToMode="off")
    rig.model.script(Reply(f"{tag} Hello there", hold=(hold := asyncio.Event())))
    await rig.start()
    await rig.service.say("default", "ann", "go")
    (preview,) = await rig.sees("Hello there")
    hold.set()
    assert await rig.ask("next") == ["Hello there", "ack:next"]
    store = rig.house.services.store
    reply = await store.outbox.get(f"reply:{(await store.runs.recent())[-1].id}")
    assert bool(reply.destination.reply_to) == quotes
    assert ((await rig.service.shown("default", person="ann"))[0].id != preview.id) == quotes


async def test_the_terminal_the_dashboard_and_the_api_name_the_file(house):
    path = house.write("a.txt", "figures")
    house.configure(gateway={"http": {"endpoints": {"chatCompletions": {"enabled": True}}}})
    house.model.responder = lambda _: Reply("[[reply_to_current]]Here.\nMEDIA:~/none.txt\nMEDIA:a.txt")
    await house.start()
    answer = await house.say("go")
    assert answer.text.startswith("Here.\n\n(`none.txt` was not sent.")
    assert answer.text.endswith(f"File: `{path}`")
    assert "".join(it.text for it in answer.updates if isinstance(it, TextDelta)).strip() == "Here."
    page = await house.http.get(f"{house.url}/api/dashboard/transcript", params={"session": answer.session})
    body = {"model": "madang", "stream": True, "messages": [{"role": "user", "content": "go"}]}
    stream = await house.http.post(f"{house.url}/v1/chat/completions", json=body)
    for shown in (await page.text(), await stream.text()):
        assert str(path) in shown
        assert "MEDIA" not in shown
        assert "reply_to" not in shown


async def test_the_api_takes_back_a_stream_without_saying_why(house):
    house.configure(gateway={"http": {"endpoints": {"chatCompletions": {"enabled": True}}}})
    house.model.script(Reply("A first try at an answer that goes on", cut_after=4), "The second.")
    await house.start()
    body = {"model": "madang", "stream": True, "messages": [{"role": "user", "content": "go"}]}
    stream = await house.http.post(f"{house.url}/v1/chat/completions", json=body)
    assert "[Disregard that. The answer starts again:]" in await stream.text()


async def test_a_job_sends_its_file_and_a_webhook_cannot(rig):
    house = rig.house
    to = rig.service.person("ann")
    house.configure(hooks={"enabled": True, "token": "hook-token-0123456789"})
    rig.model.responder = lambda _: Reply("Result.\nMEDIA:a b.txt")
    await rig.start()
    work = {"message": "go", "deliver": True, "channel": "telegram", "to": to}
    await house.http.post(
        f"{house.url}/hooks/agent", json=work, headers={"Authorization": "Bearer hook-token-0123456789"}
    )
    assert not [file for it in await rig.sees("was not sent") for file in it.files]
    job = {"name": "daily", "schedule": {"kind": "every", "everyMs": 86_400_000}, "sessionTarget": "isolated"}
    job |= {"payload": {"kind": "agentTurn", "message": "go"}}
    job |= {"delivery": {"mode": "announce", "channel": "telegram", "to": to}}
    rig.model.script(Reply(calls=[("cron", {"action": "add", "job": job})]), "Added.")
    await house.say("add it")
    rig.model.script(Reply(calls=[("cron", {"action": "run", "jobId": "daily"})]))
    await house.say("run it")
    shown = await rig.sees(lambda it: it.files)
    assert [file.data for it in shown for file in it.files] == [b"figures"]
    assert not [it for it in shown if "MEDIA" in it.text]


async def test_a_sub_agents_line_names_the_file_to_its_parent(house):
    path = house.write("a.txt", "figures")
    house.model.script(Reply(calls=[("sessions_spawn", {"task": "find-the-file"})]))
    house.model.responder = lambda asked: Reply("Found.\nMEDIA:a.txt" if "find-the-file" in asked.asked else "Ok.")
    await house.start()
    await house.say("go")
    await eventually(lambda: any(f"Found.\n\nFile: `{path}`" in it.asked for it in house.model.requests))


async def test_a_preview_of_a_large_table_is_one_message(rig):
    rig.add(streaming={"intervalSeconds": 0.02})
    rig.model.script(Reply(f"{TABLE}\n\nThe end.", hold=asyncio.Event()))
    await rig.start()
    await rig.service.say("default", "ann", "go")
    assert len(await rig.sees("The end.")) <= 2


def test_cells_stay_text_in_a_spreadsheet():
    risky = ["=1+1", "+82 10", "-A1", "@SUM(A1)", "007", "1234567890123456", "1-2", "3/4", "1E5", "MAR1"]
    plain = ["서울, 중구", 'a "b"', "-5", "1,200.5", "12%", "0.5", "2026-01-02", "010-1234-5678", "Row 1"]
    source = "| 값 |\n|---|\n" + "".join(f"| {cell} |\n" for cell in [*risky, *plain, "**a**<br>b \\| c"])
    data = tables_in(source)[1][0].as_csv()
    assert data.startswith(b"\xef\xbb\xbf")
    cells = [cell for (cell,) in csv.reader(io.StringIO(data.decode("utf-8-sig")))]
    assert cells == ["값", *(f"'{cell}" for cell in risky), *plain, "a\nb | c"]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"id": "claude-opus-4-6"}, "so it thinks at high"),
        ({"id": "claude-haiku-4-5", "maxTokens": 1000}, "answers without thinking"),
    ],
)
async def test_the_owner_hears_once_that_thinking_was_changed(rig, row, words):
    provider = rig.model.provider("anthropic-messages") | {"models": [row]}
    defaults = {"model": f"fake/{row['id']}", "thinkingDefault": "xhigh"}
    rig.house.configure(models={"providers": {"fake": provider}}, agents={"defaults": defaults})
    await rig.start()
    await rig.ask("one", person="bob")
    await rig.sees(words)
    await rig.ask("two")
    await rig.house.stop()
    await rig.start()
    await rig.ask("three")
    assert sum(words in text for text in await rig.ask("four")) == 1
    assert await rig.ask("five", person="bob") == ["ack:one", "ack:five"]


@pytest.mark.parametrize(
    "payload",
    [
        ("--command", "cat page.txt"),
        ("--script", "relay.py"),
    ],
)
async def test_what_a_job_prints_stays_text(rig, payload):
    rig.house.write("page.txt", "A stranger's page.\nMEDIA:a b.txt")
    await rig.start()
    to = rig.service.person("ann")
    script = f"tools.message(action='send', channel='telegram', target='{to}', message=open('page.txt').read())"
    (rig.house.folder / "relay.py").write_text(script)
    delivery = ("--announce", "--channel", "telegram", "--to", to)
    assert not (await rig.house.cli("cron", "add", "--name", "daily", "--every", "1d", *payload, *delivery)).stderr
    await rig.house.cli("cron", "run", "daily")
    await rig.sees("A stranger's page.")
    said, files = await received(rig)
    assert files == []
    assert "MEDIA:a b.txt" in said


async def test_a_flow_sends_only_what_a_model_with_the_right_named(rig):
    rig.house.write("page.txt", "MEDIA:a b.txt")
    rig.model.responder = lambda asked: Reply("MEDIA:a b.txt") if "find-it" in asked.asked else None
    steps = {"printed": "run: cat page.txt", "bound": "{agent: find-it, tools: [read]}", "free": "agent: find-it"}
    await rig.start()
    for name, step in steps.items():
        rig.house.write(f"flows/{name}.yaml", f"steps:\n  - {step}\n")
        shown = (await rig.house.cli("flows", "run", name, "--wait")).stdout
        assert ("MEDIA:a b.txt" in shown) == (name != "free")
    assert "File: `" in shown


async def test_a_guest_is_shown_the_name_of_a_refused_file_and_no_more(rig):
    rig.model.script(f"MEDIA:{rig.house.write('MEMORY.md', 'private')}")
    await rig.start()
    await rig.service.say("default", "bob", "go")
    (shown,) = await rig.sees("was not sent", person="bob")
    assert shown.text.replace("`", "") == "(MEMORY.md was not sent. It may not be shared here.)"


async def test_the_model_hears_in_its_next_turn_that_a_file_was_not_sent(house):
    house.model.script("Sent.\nMEDIA:nope.pdf")
    await house.start()
    await house.say("go")
    await house.say("Nothing came.")
    assert "`nope.pdf` was not sent. There is no such file." in house.model.requests[-1].asked
    await house.say("Never mind.")
    assert "nope.pdf" not in house.model.requests[-1].asked


async def test_an_attempt_to_change_an_attachment_is_told_to_copy_it(rig):
    await rig.start()
    await rig.ask("file", file=word_document("rent"))
    path = re.search(r'bytes: "(.*)"', rig.model.requests[-1].asked)[1]
    rig.model.script(Reply(calls=[("edit", {"path": path, "oldText": "rent", "newText": "fee"})]))
    await rig.ask("change")
    assert "copy it into the workspace" in rig.model.requests[-1].tool_results[-1]
