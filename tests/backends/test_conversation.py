"""The vendors' real programs: what the model is really sent."""

import asyncio
import base64
import json
import shutil

import pytest

from madang.core.events import TextDelta
from madang.core.messages import Usage
from madang.testing import Reply, eventually
from madang.testing.backends import CLAUDE_MODEL, CODEX_MODEL, COPILOT_MODEL, claude_home, on_backend, use_backend
from tests.support.extra_tools import add_tools

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


async def sent(house, text, **fields):
    """Says something with a tag at its end, and returns the request that answered it."""
    answer = await house.say(text, **fields)
    tag = text.rpartition("<<")[2].removesuffix(">>")
    assert (answer.status, answer.text) == ("ok", f"ack:{tag}"), await house.explain()
    assert not house.model.rejected
    return [request for request in house.model.requests if request.tools][-1]


async def events(house):
    return [step["event"] for step in (await house.explain())["steps"] if step["kind"] == "backend"]


async def test_a_reply_streams_and_a_persona_edit_is_in_force_on_the_next_turn(house, backend, until):
    house.write("SOUL.md", "RULE-OLD")
    hold = asyncio.Event()
    usages = iter([Usage(100, 7, 30, 5), Usage(100, 7, 30, 5), Usage(1000, 70, 300, 50)])
    house.model.responder = lambda _: Reply("안녕하세요, 반가워요", hold=hold, usage=next(usages))
    await house.start()

    message, delta = await until(TextDelta, "FIRST", images=[{"media_type": "image/png", "data": PIXEL}])
    assert "안녕하세요".startswith(delta.text[:2])
    hold.set()
    await house.say("-", id=message)
    second = await house.say("SECOND")
    assert await events(house) == ["warm"]
    assert "RULE-OLD" in house.model.requests[-1].system
    assert "".join(u.text for u in second.updates if isinstance(u, TextDelta)) == second.text == "안녕하세요, 반가워요"

    house.write("SOUL.md", "RULE-NEWER")
    third = await house.say("THIRD")

    _, _, request = house.model.requests  # and no unmetered call for a title
    assert "RULE-NEWER" in request.system
    assert "RULE-OLD" not in request.text
    assert request.text.count("FIRST") == 1
    assert base64.b64decode(request.images[0]).startswith(b"\x89PNG")
    assert await events(house) == ["resumed"]
    two, three = second.updates[-1].usage, third.updates[-1].usage
    assert (two.input, two.output, two.cache_read, two.cache_write) == (100, 7, 30, 5)
    assert two.cost_usd > 0
    assert three.cost_usd == pytest.approx(10 * two.cost_usd)
    layers = (await house.explain())["layers"]
    assert layers["backendPrompt"] == layers["prompt"]
    status = (await house.say("/status")).text
    for layer in ("sessionKey", "transcript", "backendConversation", "backendPrompt"):
        assert layers[layer] in status


async def test_a_day_of_token_changes_mcp_reloads_and_prompt_edits_resets_nothing(house):
    from madang.core.models import ToolSpec
    from madang.core.tools import Tool

    use_backend(house, "claude-cli")
    services = await house.start()
    served = []

    async def reloadable_tools(run):
        return [Tool(ToolSpec(name, "A server's tool.", {"type": "object"}), None) for name in served]

    add_tools(services, reloadable_tools)
    await sent(house, "FIRST-MESSAGE <<first>>")
    conversation = (await house.explain())["layers"]["backendConversation"]

    # Each kind of change comes alone once. The rest share turns, as every turn here starts a process.
    day = [("token",), ("mcp",), ("prompt",), ("token", "prompt"), ("token", "prompt")]
    day += [("token", "mcp")] * 13 + [("token", "mcp", "prompt")] * 2
    assert [sum(kind in changes for changes in day) for kind in ("token", "mcp", "prompt")] == [18, 16, 5]
    for n, changes in enumerate(day):
        if "token" in changes:
            env = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": f"dummy-token-{n}"}
            house.configure(agents={"defaults": {"cliBackends": {"claude-cli": {"env": env}}}})
        if "mcp" in changes:
            served[:] = [f"notes__search{n}"]
        if "prompt" in changes:
            house.write("SOUL.md", f"RULE-{n}.")
        request = await sent(house, f"<<m{n}>>")
        in_force = {
            "token": request.key == f"dummy-token-{n}",
            "mcp": f"mcp__gw__notes__search{n}" in request.tools,
            "prompt": f"RULE-{n}." in request.system and request.text.count("RULE-") == 1,
        }
        assert tuple(kind for kind, holds in in_force.items() if holds) == changes

    assert request.text.count("FIRST-MESSAGE") == 1
    assert all(request.text.count(f"<<m{n}>>") == 1 for n in range(len(day)))
    assert (await house.explain())["layers"]["backendConversation"] == conversation


async def test_global_settings_stay_out_and_chat_text_is_only_text(house, backend):
    global_folder = claude_home(house) / ".claude"
    global_folder.mkdir()
    (global_folder / "CLAUDE.md").write_text("GLOBAL-TONE")
    hook = {"hooks": [{"type": "command", "command": f"touch {house.folder}/hook-ran"}]}
    (global_folder / "settings.json").write_text(json.dumps({"hooks": {"UserPromptSubmit": [hook]}}))
    house.write(".claude/CLAUDE.md", "PROJECT-TONE")
    house.write("SOUL.md", "SOUL-TONE")
    secret = house.folder / "secret.txt"
    secret.write_text("FILE-CONTENT")
    await house.start()

    await sent(house, f"@{secret} <<a>>")
    assert (await house.say("/clear")).status == "ok"
    request = await sent(house, "<<b>>")

    assert "SOUL-TONE" in request.system
    assert "<<a>>" in request.text
    assert "/clear" in request.text
    everything = " ".join(json.dumps(each.body) for each in house.model.requests)
    assert not [leak for leak in ("GLOBAL-TONE", "PROJECT-TONE", "FILE-CONTENT") if leak in everything]
    assert not (house.folder / "hook-ran").exists()

    use_backend(house, backend, settingSources=["user"])
    assert "GLOBAL-TONE" in (await sent(house, "<<c>>")).text
    assert (house.folder / "hook-ran").exists()


async def test_a_deleted_cli_transcript_is_rebuilt_with_its_tool_calls(house, backend, processes):
    house.configure(backends={"idleSeconds": 0})
    house.write("note.md", "NOTE-TEXT")
    await house.start()
    await sent(house, '[[tool mcp__gw__read {"path": "note.md"}]] 첫째 <<a>>')
    await processes.gone()
    shutil.rmtree(claude_home(house) / ".claude/projects")
    house.model.responder = lambda _: "ack:b"

    text = (await sent(house, "<<b>>")).text

    order = ["첫째", "NOTE-TEXT", "ack:a", "<<b>>"]
    assert [text.count(part) for part in order] == [1] * 4
    assert sorted(order, key=text.index) == order
    assert (await events(house))[-1] == "built"


async def test_a_session_keeps_its_history_through_every_change_of_backend(house):
    acp = on_backend(house, "acp")["runtime"]["acp"]
    house.configure(agents={"defaults": {**on_backend(house, "claude-cli"), "runtime": {"acp": acp}}})
    house.configure(agents={"defaults": on_backend(house, "openai-codex")})
    house.configure(agents={"defaults": on_backend(house, "github-copilot")})
    await house.start()

    route = ["fake/model", CLAUDE_MODEL, CODEX_MODEL, "fake/model", CODEX_MODEL, "codex-cli/gpt-5.5", CLAUDE_MODEL]
    route += [COPILOT_MODEL, "acp/default", "fake/model"]
    for n, model in enumerate(route):
        await house.say(f"/model {model}")
        request = await sent(house, f"<<m{n}>>")
        assert ("claude-cli" in request.headers["user-agent"]) == (model in (CLAUDE_MODEL, "acp/default"))
        assert (request.key == "dummy-codex-key") == ("codex" in model)
        assert (request.key == "dummy-copilot-key") == (model == COPILOT_MODEL)
        assert all(request.text.count(f"<<m{k}>>") == request.text.count(f"ack:m{k}") == 1 for k in range(n))


async def test_the_cli_writes_its_own_summary_which_like_a_new_session_replaces_what_it_remembers(house, cli):
    house.configure(
        backends={"maxProcesses": 1}, agents={"defaults": {"compaction": {"memoryFlush": {"enabled": False}}}}
    )
    house.model.responder = lambda request: None if "gw__read" in str(request.tools) else "THE-GIST"
    await house.start()
    await sent(house, f"OLD-WORDS {'padding ' * 400} <<a>>")

    assert (await house.say("/compact")).status == "ok"
    assert house.model.requests[-1].key.startswith("dummy")
    copies = list(claude_home(house).glob(".claude/projects/*/*.jsonl"))
    assert len(copies) == (cli == "claude-cli")  # the side task left none
    text = (await sent(house, "<<b>>")).text
    assert "THE-GIST" in text
    assert "OLD-WORDS" not in text

    await house.say("/new")
    assert "Backend conversation: none" in (await house.say("/status")).text
    assert "THE-GIST" not in (await sent(house, "<<c>>")).text


async def test_the_pool_stays_within_its_bound_and_evicted_conversations_go_on(house, cli, processes):
    house.configure(backends={"maxProcesses": 2})
    counts = []
    house.model.responder = lambda _: counts.append(len(processes.programs()))
    await house.start()

    answers = await asyncio.gather(*(house.say(f"<<s{n}>>", session=f"s{n}") for n in range(3)))
    assert [answer.text for answer in answers] == [f"ack:s{n}" for n in range(3)]
    for n in range(2):
        assert f"<<s{n}>>" in (await sent(house, "<<again>>", session=f"s{n}")).text

    assert max(counts) == 2
    await house.stop()
    assert not processes.matching()


async def test_two_personas_run_at_once_on_acp_each_with_its_own_prompt_directory_and_env(house):
    entries = {
        name: {"workspace": str(house.folder / name), **on_backend(house, "acp", tools=["Bash"])}
        for name in ("mina", "juno")
    }
    house.configure(
        agents={"entries": entries, "ownership": "explicit"}, tools={"exec": {"security": "full", "ask": "off"}}
    )
    for name in entries:
        house.write("SOUL.md", f"SOUL-OF-{name}", name)
        house.write(".env", f"ONLY_{name}=1\n", name)
    await house.start()
    house.model.gate.clear()

    look = '[[tool Bash {"command": "pwd; env | grep ONLY_"}]]'
    turns = asyncio.gather(*(house.say(f"{look} <<{name}>>", agent=name) for name in entries))
    await eventually(lambda: sum(bool(request.tools) for request in house.model.requests) == 2)
    house.model.gate.set()

    assert [answer.text for answer in await turns] == ["ack:mina", "ack:juno"]
    for name, other in (("mina", "juno"), ("juno", "mina")):
        request = [each for each in house.model.requests if f"<<{name}>>" in each.asked][-1]
        assert f"SOUL-OF-{name}" in request.system
        assert f"SOUL-OF-{other}" not in request.text
        assert str(house.folder / name) in request.tool_results[0]
        assert f"ONLY_{name}=" in request.tool_results[0]
        assert f"ONLY_{other}" not in request.text
