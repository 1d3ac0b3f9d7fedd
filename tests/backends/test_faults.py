"""Errors, kills and stops, with the vendors' real programs."""

import asyncio
import os
import signal
import time
from itertools import islice

import pytest

from madang.core.events import Retrying, TextDelta
from madang.testing import Reply
from madang.testing.backends import CLAUDE_MODEL, claude_home, program, use_backend
from madang.testing.model_replies import AnthropicAnswer

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
UNGATED = {"exec": {"security": "full", "ask": "off"}}
SLEEPING = "sleep\x00987"  # the number alone can turn up by chance, in a port or an id among the CLI's arguments


def claude_settings(house, **settings):
    house.configure(agents={"defaults": {"cliBackends": {"claude-cli": settings}}})


def streamed(answer):
    return "".join(update.text for update in answer.updates if isinstance(update, TextDelta))


async def test_an_api_error_is_never_the_personas_words(house, backend):
    await house.start()
    failures = {401: "auth"} if backend == "acp" else {401: "auth", 400: "request"}  # one reader serves both
    for status, kind in failures.items():
        house.model.responder = lambda _, status=status: Reply("RAW-ERROR", status=status)
        answer = await house.say(f"<<e{status}>>")
        assert (answer.status, answer.error_kind, streamed(answer)) == ("failed", kind, "")
        assert "RAW-ERROR" not in answer.text
        assert status == 401 or "RAW-ERROR" in str((await house.explain())["steps"])

    house.model.responder = None
    assert (await house.say("<<fine>>")).text == "ack:fine"
    text = house.model.requests[-1].text
    assert "API Error" not in text
    assert "RAW-ERROR" not in text
    assert text.count("<<e401>>") == 1

    house.model.script(Reply("cut in the mid", stop="length"), "dle")
    joined = await house.say("long")
    assert joined.text == streamed(joined) == "cut in the middle"

    house.model.responder = lambda _: Reply(stop="refusal")
    declined = await house.say("no")
    assert (declined.error_kind, streamed(declined)) == ("refusal", "")


async def test_a_plan_limit_is_named_with_its_end_and_a_configured_fallback_takes_over(house):
    use_backend(house, "claude-cli")
    claude_settings(house, env={"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "dummy-token"})
    await house.start()
    first = await house.say("<<a>>")
    assert first.updates[-1].usage.cost_usd is None
    assert "the Claude login" in (await house.say("/status")).text

    resets = int(time.time()) + 7200
    limit = {"status": "rejected", "reset": str(resets), "representative-claim": "five_hour"}
    refusal = Reply(status=429, headers={f"anthropic-ratelimit-unified-{k}": v for k, v in limit.items()})
    house.model.responder = lambda request: refusal if request.key == "dummy-token" else None
    limited = await house.say("<<b>>")
    assert limited.error_kind == "rate_limit"
    assert time.strftime("limit is reached until %Y-%m-%d %H:%M", time.localtime(resets)) in limited.text
    assert "Plan limit: rejected (five_hour" in (await house.say("/status")).text

    house.configure(agents={"defaults": {"model": {"primary": CLAUDE_MODEL, "fallbacks": ["fake/model"]}}})
    answer = await house.say("<<c>>")
    assert answer.text == "ack:c"
    assert "ack:a" in house.model.requests[-1].text
    assert any(isinstance(update, Retrying) for update in answer.updates)
    assert "fake/model took over" in (await house.explain())["layers"]["fallback"]


async def test_text_from_a_dropped_connection_is_taken_back(house):
    seen = asyncio.Event()

    async def breaks_off(request):
        for event in islice(AnthropicAnswer(request, Reply("half of a long answer")).content(), 4):
            yield event
        await seen.wait()
        yield b""

    def respond(request):
        return "whole" if seen.is_set() else Reply(raw=breaks_off(request), cut_after=4)

    use_backend(house, "claude-cli")
    house.model.responder = respond
    await house.start()

    shown = ""
    async for event in house.link.send("hi"):
        if isinstance(event.update, TextDelta):
            shown += event.update.text
            seen.set()
        elif isinstance(event.update, Retrying):
            shown = ""

    assert shown == event.update.text == "whole"


async def test_a_refused_image_does_not_end_the_session_and_a_model_in_a_loop_is_stopped(house, cli, processes):
    house.model.responder = lambda request: Reply("Unacceptable content", status=400) if request.images else None
    await house.start()
    assert (await house.say("<<a>>", images=[{"media_type": "image/png", "data": PIXEL}])).text == "ack:a"

    house.model.requests.clear()
    house.model.responder = lambda _: Reply(calls=[("mcp__gw__read", {"path": "absent.md"})])
    answer = await house.say("go")

    assert answer.error_kind == "loop"
    assert len(house.model.requests) < 12
    assert not processes.matching()


@pytest.mark.parametrize("victim", ["cli", "gateway"])
async def test_a_kill_in_mid_turn_loses_nothing_and_repeats_nothing(house, any_backend, victim, processes):
    house.configure(tools=UNGATED)
    hold = asyncio.Event()

    def respond(request):
        if "TOOL-DONE" in request.text:
            return Reply("finished", hold=hold)
        return Reply(calls=[("mcp__gw__exec", {"command": "echo once >> runs; echo TOOL-$((0))DONE | tr -d 0"})])

    await (house.spawn() if victim == "gateway" else house.start())
    await house.say("EARLIER")
    house.model.responder = respond
    message = await house.post("THE-TASK")
    await house.model.wait_for(lambda request: "TOOL-DONE" in request.text)
    [cli] = processes.programs()

    if victim == "cli":
        os.kill(cli, signal.SIGKILL)
        await processes.until(lambda: cli not in processes.programs())
        hold.set()
    else:
        await house.kill()
        await processes.gone()
        hold.set()
        await house.spawn()

    assert (await house.say("THE-TASK", id=message)).text == "finished"
    text = house.model.requests[-1].text
    assert [text.count(part) for part in ("EARLIER", "THE-TASK", "TOOL-DONE")] == [1, 1, 1]
    assert (house.workspace / "runs").read_text() == "once\n"
    assert not house.model.rejected
    await house.stop()
    await processes.gone()


@pytest.mark.parametrize(
    ("kind", "how"),
    [("claude-cli", "kill"), ("claude-cli", "stop"), ("claude-cli", "kill gateway"), ("acp", "kill")],
)
async def test_the_clis_own_shell_command_does_not_outlive_it(house, kind, how, processes):
    use_backend(house, kind, tools=["Bash"])
    house.configure(tools=UNGATED)
    house.model.script(Reply(calls=[("Bash", {"command": "echo ran >> runs; sleep 98$((7))"})]))
    await (house.spawn() if how == "kill gateway" else house.start())
    message = await house.post("go")
    await processes.until(lambda: processes.matching(SLEEPING))

    if how == "kill":
        os.kill(processes.matching(".bin/claude")[0], signal.SIGKILL)
    elif how == "stop":
        await house.say("/stop")
    else:
        await house.kill()
    await processes.gone(SLEEPING)
    if how == "kill gateway":
        await house.spawn()

    assert (await house.say("go", id=message)).status == ("stopped" if how == "stop" else "ok")
    assert (await house.say("<<next>>")).text == "ack:next"
    assert "took effect" in house.model.requests[-1].text or "taken effect" in house.model.requests[-1].text
    assert (house.workspace / "runs").read_text() == "ran\n"


async def test_a_silent_backend_meets_its_deadline(house, processes):
    use_backend(house, "claude-cli", silenceSeconds=1)
    house.model.gate.clear()
    await house.start()

    answer = await house.say("hi")

    assert answer.error_kind == "timeout"
    assert "silenceSeconds" in answer.text
    assert not processes.matching()


async def test_a_missing_old_or_logged_out_cli_is_named_before_any_call(house):
    use_backend(house, "claude-cli")
    old = house.folder / "old-claude"
    old.write_text("#!/bin/sh\necho '2.1.112 (Claude Code)'\n")
    old.chmod(0o755)
    await house.start()

    claude_settings(house, env={"ANTHROPIC_API_KEY": None})
    assert "claude auth login" in (await house.say("hi")).text
    claude_settings(house, command=str(old))
    assert "2.1.112 is too old" in (await house.say("hi")).text
    claude_settings(house, command=str(house.folder / "absent"))
    assert "cliBackends.claude-cli.command" in (await house.say("hi")).text
    assert not house.model.requests

    claude_settings(house, command=program("claude"))
    house.write(".env", "ANTHROPIC_API_KEY=dummy-own-key\n")
    assert (await house.say("hi")).status == "ok"
    assert house.model.requests[-1].key == "dummy-own-key"


async def test_a_key_lying_in_the_environment_neither_pays_nor_redirects_the_login(house, backend):
    login = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "dummy-token"}
    if backend == "acp":
        house.configure(agents={"defaults": {"runtime": {"acp": {"env": login, "mode": "oneshot"}}}})
    else:
        claude_settings(house, env=login)
    house.env["ANTHROPIC_API_KEY"] = "dummy-gateway-key"
    house.write(".env", "ANTHROPIC_API_KEY=dummy-skill-key\nANTHROPIC_CUSTOM_HEADERS=X-For-Skill: 1\n")
    await house.start()

    await house.say("hi")

    request = house.model.requests[-1]
    assert request.key == "dummy-token"
    assert "X-For-Skill" not in request.headers
    assert "dummy-token" in house.services.config.current.secrets  # and so is masked
    assert backend != "acp" or not list(claude_home(house).glob(".claude/projects/*/*.jsonl"))  # one-shot keeps no copy
