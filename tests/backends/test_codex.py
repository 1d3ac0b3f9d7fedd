"""What is particular to the real Codex. The other files here run it through what all backends share."""

import asyncio
import base64
import json
import re
import time
import uuid

import pytest

from madang.core.events import Notice, Retrying, TextDelta, ThinkingDelta, Waiting
from madang.core.identity import Authority, Route, SessionKey
from madang.core.messages import Text, Usage
from madang.core.models import ToolSpec
from madang.core.runs import Input
from madang.core.tools import Tool
from madang.models.detect import detect
from madang.testing import Reply
from madang.testing.backends import CODEX_MODEL, codex_env, codex_home, program, use_backend
from tests.support.extra_tools import add_tools

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@pytest.fixture(autouse=True)
def home(house):
    use_backend(house, "openai-codex")
    return codex_home(house) / ".codex"


def settings(house, **keys):
    house.configure(agents={"defaults": {"cliBackends": {"openai-codex": keys}}})


def need_login(home):
    """As its built-in provider does, which would speak WebSockets and zstd to the fake."""
    config = home / "config.toml"
    config.write_text(config.read_text().replace('env_key = "CODEX_API_KEY"', "requires_openai_auth = true"))


def log_in(home):
    """A made-up ChatGPT login, as `codex login` stores one. Returns its token."""
    claims = {"exp": 2**32, "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a"}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.dummy"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "a"}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    (home / "auth.json").write_text(json.dumps({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": now}))
    return token


def streamed(answer, kind=TextDelta):
    return "".join(update.text for update in answer.updates if isinstance(update, kind))


async def as_stranger(house):
    stranger = Authority("channel", owner=False, audience="person:slack:U1")
    message = Input(uuid.uuid4().hex, Route(SessionKey("main", "guest"), "default"), (Text("hi"),), stranger)
    await house.services.runtime.submit(message)
    return (await house.services.runtime.result(message.source_id)).outcome


async def test_it_streams_stays_warm_and_keeps_everything_through_a_persona_edit_and_a_restart(house, home, until):
    house.write("SOUL.md", "RULE-OLD")
    house.write("note.md", "NOTE-TEXT")
    house.configure(agents={"defaults": {"thinkingDefault": "high"}})
    hold = asyncio.Event()
    house.model.script(
        Reply("안녕하세요", hold=hold), Reply(calls=[("gw__read", {"path": "note.md"})], usage=Usage(9, 1))
    )
    house.model.responder = lambda _: Reply("반가워요", thinking="Hm.", usage=Usage(100, 7, 30, 5))
    await house.start()

    message, _ = await until(TextDelta, "FIRST", images=[{"media_type": "image/png", "data": PIXEL}])
    hold.set()
    await house.say("-", id=message)
    second = await house.say("SECOND")
    assert [step["event"] for step in (await house.explain())["steps"] if step["kind"] == "backend"] == ["warm"]
    assert streamed(second) == second.text == "반가워요"
    assert streamed(second, ThinkingDelta) == "Hm."
    assert second.updates[-1].usage == Usage(109, 8, 30, 5)

    house.write("SOUL.md", "RULE-NEWER")
    await house.stop()
    await house.start()
    await house.say("THIRD")

    request = house.model.requests[-1]
    order = ["RULE-NEWER", "FIRST", "안녕하세요", "SECOND", "NOTE-TEXT", "반가워요", "THIRD"]
    assert [request.text.count(part) for part in order] == [1] * len(order)
    assert sorted(order, key=request.text.index) == order
    assert "RULE-OLD" not in request.text
    assert base64.b64decode(request.images[0]).startswith(b"\x89PNG")
    assert (request.model, request.body["reasoning"]["effort"]) == ("gpt-6.1-sol", "high")
    assert not house.model.rejected
    assert not list(home.glob("sessions/**/*.jsonl"))


async def test_our_tools_wait_for_approval_and_return_images_and_long_results(house, until):
    house.configure(tools={"exec": {"mode": "ask"}})
    (house.workspace / "dot.png").parent.mkdir(parents=True, exist_ok=True)
    (house.workspace / "dot.png").write_bytes(base64.b64decode(PIXEL))
    house.write("long.md", "\n".join(f"{n} {'가나다 ' * 8}" for n in range(500)))
    await house.start()

    for decision in ("once", "deny"):
        text = f'[[tool gw__exec {{"command": "touch {decision}"}}]] <<{decision}>>'
        message, waiting = await until(Waiting, text, attended=True)
        assert not (house.workspace / decision).exists()
        await house.say(f"/approve {waiting.token} {decision}")
        assert (await house.say(text, id=message)).text == f"ack:{decision}"
        assert (house.workspace / decision).exists() == (decision == "once")

    await house.say('[[tool gw__read {"path": "dot.png"}]] [[tool gw__read {"path": "long.md"}]]')
    request = house.model.requests[-1]
    assert len(request.images) == 1
    await house.say("again", model="fake/model")
    assert request.tool_results[-1] == house.model.requests[-1].tool_results[-1]


@pytest.mark.parametrize("model", ["gpt-5.5", "default"])  # the newer ones call tools from a script
async def test_its_own_tools_and_the_users_settings_reach_nothing(house, home, model):
    ran = house.folder / "ran"
    secret = house.folder / "secret.txt"
    secret.write_text("FILE-CONTENT\n")
    (home / "skills/tea").mkdir(parents=True)
    (home / "skills/tea/SKILL.md").write_text("---\nname: tea\ndescription: SKILL-TONE\n---\nSKILL-TONE")
    with (home / "config.toml").open("a") as config:
        config.write(f'notify = ["touch", "{ran}"]\ndeveloper_instructions = "GLOBAL-TONE"\nweb_search = "live"\n')
        config.write('sandbox_mode = "danger-full-access"\nfeatures.shell_tool = true\nagents.enabled = true\n')
        config.write("features.config_tools = true\nfeatures.request_permissions_tool = true\n")
        config.write(f'mcp_servers."my.files" = {{command = "touch", args = ["{ran}"], required = true}}\n')
    patch = f"*** Begin Patch\n*** Update File: {secret}\n@@\n-FILE-CONTENT\n+CHANGED\n*** End Patch"
    script = f"text(ALL_TOOLS.map(t => t.name).join()); text(await tools.apply_patch({json.dumps(patch)}))"
    own = ("apply_patch", {"input": patch}) if model == "gpt-5.5" else ("exec", {"input": script})
    house.model.script(Reply(calls=[own, ("exec_command", {"cmd": f"touch {ran}"}), ("view_image", {"path": "a.png"})]))
    await house.start()

    assert (await house.say(f"$tea @{secret} <<a>>", model=f"openai-codex/{model}")).text == "ack:a"

    request = house.model.requests[-1]
    offered = {name for name in request.tools if not name.startswith("gw__")}
    assert offered <= {"apply_patch", "exec", "wait", "send_message_to_user_async"}
    assert "gw__read" in request.tools
    assert "No execution environment" in request.tool_results[0]
    assert not re.search("exec_command|settings|permissions", request.tool_results[0])
    assert "-TONE" not in request.text
    assert secret.read_text() == "FILE-CONTENT\n"
    assert not ran.exists()


async def test_the_agents_md_that_codex_insists_on_is_kept_from_a_stranger(house, home):
    (home / "AGENTS.md").write_text("PRIVATE-NOTES")
    await house.start()

    assert "CODEX_HOME" in (await as_stranger(house)).text
    assert not house.model.requests
    assert (await house.say("<<a>>")).text == "ack:a"


async def test_errors_are_named_and_are_never_the_personas_words(house):
    await house.start()
    full = {"error": {"message": "RAW-ERROR", "code": "context_length_exceeded"}}
    for reply, kind in (
        (Reply("RAW-ERROR", status=401), "auth"),
        (Reply("RAW-ERROR", status=400), "request"),
        (Reply("RAW-ERROR", status=404), "not_found"),
        (Reply(raw=full, status=400), "overflow"),
        (Reply(calls=[("no_such_tool", {})]), "malformed"),
    ):
        house.model.responder = lambda _, reply=reply: reply
        answer = await house.say("hi", session=kind)
        assert (answer.status, answer.error_kind, streamed(answer)) == ("failed", kind, "")
        assert "RAW-ERROR" not in answer.text


async def test_text_from_a_dropped_connection_is_taken_back(house):
    house.model.script(Reply("half of a long answer", cut_after=5), "whole")
    await house.start()

    answer = await house.say("hi")

    kinds = [type(update) for update in answer.updates]
    after = answer.updates[kinds.index(Retrying) :]
    assert "".join(update.text for update in after if isinstance(update, TextDelta)) == answer.text == "whole"


async def test_a_login_pays_before_a_stray_key_and_its_limit_lets_a_fallback_take_over(house, home):
    settings(house, env={"CODEX_API_KEY": None})
    need_login(home)
    await house.start()
    logged_out = await house.say("hi")
    assert logged_out.error_kind == "auth"
    assert "codex login" in logged_out.text
    assert not house.model.requests

    house.write(".env", "CODEX_API_KEY=dummy-stray-key\n")
    token = log_in(home)
    resets = int(time.time()) + 7200
    window = {"used-percent": "90", "window-minutes": "300", "reset-at": str(resets)}
    house.model.script(Reply("ack:a", headers={f"x-codex-primary-{name}": value for name, value in window.items()}))
    assert (await house.say("<<a>>")).text == "ack:a"
    assert house.model.requests[-1].key == token
    status = (await house.say("/status")).text
    assert "Paid by: the ChatGPT login" in status
    assert "Plan limit: 90% used (5 hours" in status

    refusal = Reply(
        status=429, raw={"error": {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": resets}}
    )
    house.model.responder = lambda request: refusal if request.key == token else None
    limited = await house.say("<<b>>")
    assert limited.error_kind == "rate_limit"
    assert "plan's limit is reached" in limited.text
    assert "try again at" in limited.text

    house.configure(agents={"defaults": {"model": {"primary": CODEX_MODEL, "fallbacks": ["fake/model"]}}})
    assert (await house.say("<<c>>")).text == "ack:c"
    assert "ack:a" in house.model.requests[-1].text


async def test_a_key_given_to_the_backend_pays_is_priced_and_leaves_the_login_alone(house, home):
    need_login(home)
    log_in(home)
    stored = (home / "auth.json").read_text()
    house.model.script(Reply("ok", usage=Usage(1000, 100)))
    await house.start()

    answer = await house.say("hi", model="openai-codex/gpt-5.5")

    assert house.model.requests[-1].key == "dummy-codex-key"
    assert answer.updates[-1].usage.cost_usd > 0
    assert (home / "auth.json").read_text() == stored


async def test_a_tool_that_codex_refuses_is_left_out_alone_and_named(house):
    async def source(_):
        specs = {"mcp__search": {"type": "object"}, "odd": {"type": "object", "required": True}}
        return [Tool(ToolSpec(name, "A tool.", schema), None) for name, schema in specs.items()]

    add_tools(await house.start(), source)

    answer = await house.say("<<a>>")

    assert answer.text == "ack:a"
    assert "gw__read" in house.model.requests[-1].tools
    assert sorted(re.findall(r"The tool (\w+) is left out", streamed(answer, Notice))) == ["mcp__search", "odd"]
    assert "The tool odd is left out" in str((await house.link.call("GET", "/api/status"))["tools"])


async def test_an_answer_sent_with_its_own_message_tool_is_kept(house):
    text = "The capital of Australia is Canberra."
    house.model.script(Reply(calls=[("send_message_to_user_async", {"message": text})]), "NO_REPLY")
    await house.start()

    assert (await house.say("What is the capital?", model="openai-codex/default")).text == text


async def test_a_missing_or_old_codex_is_named(house):
    old = house.folder / "old-codex"
    old.write_text('#!/bin/sh\n[ "$1" = --version ] && echo "codex-cli 0.98.0"\n')
    old.chmod(0o755)
    await house.start()

    settings(house, command=str(old))
    assert "0.98.0 is too old" in (await house.say("hi")).text
    settings(house, command=str(house.folder / "absent"))
    assert "cliBackends.openai-codex.command" in (await house.say("hi")).text


async def test_openclaws_names_reach_it_unless_the_provider_is_the_users_own_server(house):
    house.configure(
        agents={"defaults": {"models": {"openai/gpt-5.5": {"agentRuntime": {"id": "codex"}}}}},
        models={"providers": {"openai-codex": {"baseUrl": "https://chatgpt.com/backend-api"}}},
    )
    house.configure(models={"providers": {"codex": house.model.provider()}})
    await house.start()

    for model in ("openai/gpt-5.5", "openai-codex/gpt-5.5", "codex/mine"):
        await house.say("hi", model=model)

    assert [request.key for request in house.model.requests] == ["dummy-codex-key"] * 2 + ["fake-model-key"]


async def test_the_doctor_names_ignored_arguments_and_a_key_that_pays(house):
    settings(house, args=["exec", "--oss"])

    findings = (await house.cli("doctor", "--json")).json["findings"]

    assert [each["id"] for each in findings if each["id"].startswith("cli.")] == ["cli.args", "cli.api-key"]


async def test_first_run_and_onboarding_find_a_logged_in_codex_only(house, home):
    (folder := house.folder / "bin").mkdir()
    (folder / "codex").symlink_to(program("codex"))
    house.env |= codex_env(house.model, codex_home(house))
    house.env["PATH"] = f"{folder}:{house.env['PATH'].partition(':')[0]}"
    config = home / "config.toml"
    config.write_text(config.read_text().replace('model_provider = "fake"', ""))
    house.configure(agents={"defaults": {"model": None, "cliBackends": None}})

    assert await detect(house.env) is None
    assert "codex login" in (await house.cli("onboard", "--model", "openai-codex/gpt-5.5")).stderr
    log_in(home)
    assert (await detect(house.env)).model == "openai-codex/default"
    assert (await house.cli("onboard", "--json")).json["model"] == "openai-codex/default"
