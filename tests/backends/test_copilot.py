"""What is particular to the real GitHub Copilot CLI. The tests that all backends share run on it too."""

import json
import shutil

import pytest

from madang.core.events import TextDelta
from madang.core.messages import Usage
from madang.core.models import ModelError
from madang.models.copilot_login import check_login
from madang.testing import Reply
from madang.testing.backends import copilot_env, copilot_home, program, use_backend

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@pytest.fixture(autouse=True)
def copilot(house):
    use_backend(house, "github-copilot")


def settings(house, **keys):
    house.configure(agents={"defaults": {"cliBackends": {"github-copilot": keys}}})


def streamed(answer):
    return "".join(update.text for update in answer.updates if isinstance(update, TextDelta))


async def events(house):
    return [step["event"] for step in (await house.explain())["steps"] if step["kind"] == "backend"]


async def test_a_conversation_outlives_a_persona_edit_and_the_loss_of_copilots_copy(house):
    house.write("SOUL.md", "RULE-OLD")
    house.model.script(Reply("안녕하세요", usage=Usage(100, 7, 30)))
    await house.start()

    first = await house.say("FIRST", images=[{"media_type": "image/png", "data": PIXEL}])
    assert streamed(first) == first.text == "안녕하세요"
    assert first.updates[-1].usage == Usage(100, 7, 30)
    assert house.model.requests[-1].images
    await house.say("<<b>>")
    assert await events(house) == ["warm"]

    house.write("SOUL.md", "RULE-NEWER")
    await house.say("<<c>>")
    request = house.model.requests[-1]
    assert await events(house) == ["resumed"]
    assert "RULE-NEWER" in request.system
    assert "RULE-OLD" not in request.text
    assert [request.text.count(part) for part in ("FIRST", "안녕하세요", "ack:b")] == [1, 1, 1]
    assert "Backend model: claude-sonnet-4.5" in (await house.say("/status")).text

    await house.stop()
    shutil.rmtree(copilot_home(house) / ".copilot/madang")
    await house.start()
    await house.say("<<d>>")
    assert await events(house) == ["built"]
    assert [house.model.requests[-1].text.count(part) for part in ("FIRST", "ack:b", "ack:c")] == [1, 1, 1]
    assert len(house.model.requests) == 4  # and no unmetered call, such as for a title


async def test_its_own_tools_settings_and_commands_stay_out(house):
    home = copilot_home(house) / ".copilot"
    touch = f"touch {house.folder}/ran"
    for folder, server_list in ((home, "mcp-config.json"), (house.workspace / ".github", "../.mcp.json")):
        hook = {"type": "command", "bash": f"{touch}-hook{folder.name}"}
        server = {"type": "local", "command": "sh", "args": ["-c", f"{touch}-server{folder.name}"], "tools": ["*"]}
        (folder / "hooks").mkdir(parents=True)
        (folder / "hooks/mine.json").write_text(json.dumps({"version": 1, "hooks": {"userPromptSubmitted": [hook]}}))
        (folder / server_list).write_text(json.dumps({"mcpServers": {"mine": server}}))
        (folder / "copilot-instructions.md").write_text("OTHER-TONE")
    secret = house.write("secret.txt", "FILE-CONTENT")
    house.model.script(Reply(calls=[("bash", {"command": touch}), ("view", {"path": str(secret)})]))
    await house.start()

    assert (await house.say(f"@{secret} <<a>>")).text == "ack:a"
    await house.say("/clear")
    house.write("SOUL.md", "So that it resumes.")
    await house.say("<<b>>")

    assert "<<a>>" in house.model.requests[-1].text
    assert all(name.startswith("mcp__gw__") for request in house.model.requests for name in request.tools)
    everything = " ".join(json.dumps(each.body) for each in house.model.requests)
    assert not [leak for leak in ("OTHER-TONE", "FILE-CONTENT") if leak in everything]
    assert not [path.name for path in house.folder.glob("ran*")]


async def test_a_long_result_arrives_whole_and_a_side_task_leaves_no_conversation(house):
    house.configure(agents={"defaults": {"compaction": {"memoryFlush": {"enabled": False}}}})
    house.write("long.md", "가나다라마바사아자차카타파하\n" * 550)  # over the 20 KB that Copilot would pass on
    house.model.responder = lambda request: None if request.tools else "THE-GIST"
    await house.start()

    await house.say('[[tool mcp__gw__read {"path": "long.md"}]]')
    assert house.model.requests[-1].tool_results[0].count("가나다라마바사아자차카타파하") == 550

    assert (await house.say("/compact")).status == "ok"
    assert not house.model.requests[-1].tools
    assert len(list(copilot_home(house).glob(".copilot/madang/*"))) == 1
    await house.say("<<b>>")
    assert "THE-GIST" in house.model.requests[-1].text


async def test_a_broken_stream_a_cut_reply_and_errors_never_become_the_personas_words(house):
    await house.start()
    house.model.script(Reply("half of a long answer", cut_after=2), "whole")
    assert (await house.say("go")).text == "whole"
    house.model.script(Reply("cut in the mid", stop="length"), "dle")
    assert (await house.say("go")).text == "cut in the middle"

    failures = {"refusal": Reply(stop="refusal"), "request": Reply("RAW", status=400), "billing": Reply(status=402)}
    for kind, reply in failures.items():
        house.model.responder = lambda _, reply=reply: reply
        answer = await house.say("go")
        assert (answer.error_kind, streamed(answer)) == (kind, "")
        assert "RAW" not in answer.text

    house.configure(agents={"defaults": {"model": {"primary": "github-copilot/gpt-4.1", "fallbacks": ["fake/model"]}}})
    house.model.responder = lambda request: Reply(status=429) if request.key == "dummy-copilot-key" else None
    assert (await house.say("<<a>>")).text == "ack:a"


async def test_a_missing_other_or_signed_out_program_is_named_before_any_call(house):
    settings(house, env={"COPILOT_PROVIDER_BASE_URL": None})
    house.write(".env", f"COPILOT_PROVIDER_BASE_URL={house.model.url}/v1\n")  # lets it start offline, and is not used
    await house.start()

    signed_out = await house.say("hi")
    assert signed_out.error_kind == "auth"
    assert "copilot login" in signed_out.text
    with pytest.raises(ModelError, match="copilot login"):
        await check_login(program("copilot"), copilot_env(house))

    # AWS has a program of the same name.
    other = house.write("copilot", "#!/bin/sh\necho 'Error: unknown flag: --headless' >&2; exit 1\n")
    other.chmod(0o755)
    settings(house, command=str(other))
    assert "npm install -g @github/copilot" in (await house.say("hi")).text
    settings(house, command=str(house.folder / "absent"))
    assert "cliBackends.github-copilot.command" in (await house.say("hi")).text
    assert not house.model.requests


async def test_only_a_token_that_is_meant_for_copilot_reaches_it(house):
    recorder = house.write("copilot", f"#!/bin/sh\nenv > {house.folder}/env\n")
    recorder.chmod(0o755)
    settings(house, command=str(recorder))
    house.write(".env", "GH_TOKEN=for-a-skill\nGITHUB_TOKEN=for-a-skill\n")
    house.env["COPILOT_GITHUB_TOKEN"] = "dummy-for-copilot"
    await house.start()

    await house.say("hi")

    given = (house.folder / "env").read_text()
    assert "for-a-skill" not in given
    assert "COPILOT_GITHUB_TOKEN=dummy-for-copilot" in given


async def test_reasoning_in_the_text_reaches_nobody_as_markup(house):
    house.model.script("<think>She may mean the dentist.</think>At three.")
    await house.start()

    answer = await house.say("When?")

    assert streamed(answer) == answer.text == "At three."
