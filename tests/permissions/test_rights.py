import logging

import pytest

from madang.core.events import TextDelta
from madang.core.identity import Authority
from madang.core.messages import ToolCall
from madang.core.tools import ToolError
from madang.permissions import policy
from madang.permissions.policy import Rights
from madang.testing.model_server import Reply

FULL = {"exec": {"mode": "full"}}
SECRET = "wk-7Qm2xLp9Zr4Tn8Vb"


async def test_a_guest_gets_no_shell_and_no_files_and_is_told_the_setting(callers, house):
    house.write("diary.txt", "the door code is 44179350")
    await callers.open(tools=FULL)
    assert '"channel:chat:guest": {alsoAllow: ["exec"]}' in await callers.call("exec", "guest", command="touch made")
    assert 'alsoAllow: ["write"]' in await callers.call("write", "guest", path="made", content="x")
    assert 'alsoAllow: ["read"]' in await callers.call("read", "guest", path="diary.txt")
    assert not (house.workspace / "made").exists()
    assert not any("44179350" in request.text for request in house.model.requests)
    assert not {"exec", "write", "edit"} & set(house.model.requests[-1].tools)
    rights = (await house.explain())["rights"]
    assert (rights["standing"], rights["exec"]) == ("guest", "deny")


async def test_a_guest_can_read_the_folders_that_skills_open(callers, house):
    skill = house.write("shelf/tea/SKILL.md", "Steep for three minutes.")
    house.write("diary.txt", "private")
    (skill.parent / "link").symlink_to(house.workspace / "diary.txt")
    await callers.open()
    callers.services.extensions.path_roots.append(lambda run, access: [skill.parent] if access == "read" else [])
    assert "Steep" in await callers.call("read", "guest", path=str(skill))
    assert "Refused" in await callers.call("read", "guest", path=str(skill.parent / "link"))


async def test_granting_write_does_not_grant_read(callers, house):
    await callers.open(tools={"toolsBySender": {"id:guest": {"alsoAllow": ["write"]}}})
    await callers.call("write", "guest", path="note.txt", content="hello")
    assert (house.workspace / "note.txt").read_text() == "hello"
    assert "Refused" in await callers.call("read", "guest", path="note.txt")


async def test_a_trusted_colleague_works_as_the_owner_does(callers):
    groups = {"team": {"type": "message.senders", "members": {"chat": ["colleague"]}}}
    await callers.open(accessGroups=groups, tools={**FULL, "trusted": ["accessGroup:team"]})
    assert await callers.call("exec", "colleague", command="echo hi") == "hi"
    assert "Refused" in await callers.call("exec", "guest", command="echo hi")


async def test_outside_content_cannot_use_the_shell(callers, house):
    await callers.open(tools=FULL)
    mail = Authority("outside", False, "person:mail:x", attended=False)
    assert "tools.outside.alsoAllow" in await callers.call("exec", authority=mail, command="touch made")
    assert not (house.workspace / "made").exists()


@pytest.mark.parametrize("limit", [{"deny": ["group:runtime"]}, {"byProvider": {"fake": {"deny": ["exec"]}}}])
async def test_a_denied_tool_is_refused_at_the_call_under_either_name(callers, house, limit):
    await callers.open(tools={**FULL, **limit})
    for name in ("exec", "bash"):
        assert "is denied by tools." in await callers.call(name, command="touch made")
    assert "exec" not in house.model.requests[-1].tools
    assert not (house.workspace / "made").exists()


async def test_a_backends_own_tools_pass_the_same_gates(callers):
    await callers.open(tools={"exec": {"mode": "allowlist", "allowlist": ["ls"]}})
    verdicts = []

    async def as_a_backend_would(turn, model):
        for command in ("ls", "ls; id"):
            try:
                await turn.tools.check(ToolCall("own", "exec", {"command": command, "description": "look"}))
                verdicts.append("allowed")
            except ToolError as error:
                verdicts.append(str(error))

    callers.services.extensions.before_model.append(as_a_backend_would)
    await callers.say("hello")
    assert verdicts[0] == "allowed"
    assert "`id` is not on the allowlist" in verdicts[1]


async def test_a_child_gets_its_agents_variables_and_not_the_gateways(callers, house):
    house.env["GATEWAY_ONLY"] = "not-for-children"
    house.write(".env", "CITY=Busan\n")
    await callers.open(tools=FULL)
    printed = await callers.call("exec", command="env")
    assert "CITY=Busan" in printed
    assert "GATEWAY_ONLY" not in printed


async def test_secrets_are_masked_in_tool_output_replies_streams_and_logs(callers, house, caplog):
    house.write(".env", f"WEATHER_KEY={SECRET}\n")
    await callers.open(tools=FULL)
    house.write("copy.txt", f"key: {SECRET}")
    assert "key: [masked]" in await callers.call("read", path="copy.txt")
    printed = await callers.call("exec", command=f"echo $WEATHER_KEY; cat {house.home.config_file}")
    assert printed.startswith("[masked]")
    assert "fake-model-key" not in printed
    assert "test-gateway-token" not in printed

    house.model.script(Reply(f"It is {SECRET}."), Reply(f"It is {SECRET}."))
    answer = await house.say("tell me")
    assert answer.text == "".join(it.text for it in answer.updates if isinstance(it, TextDelta)) == "It is [masked]."
    await callers.say("tell me")
    await callers.until_sent("It is [masked].")

    try:
        raise ValueError(SECRET)
    except ValueError:
        logging.getLogger("some.library").exception("calling with %s", SECRET)
    assert "calling with [masked]" in caplog.text
    assert "ValueError: [masked]" in caplog.text
    assert SECRET not in caplog.text


async def test_an_unsupported_limit_on_tools_keeps_files_from_the_model(house):
    house.write("note.txt", "marmalade")
    house.configure(tools={"denyWhenAway": ["read"]})
    await house.start()
    await house.say('[[tool read {"path": "note.txt"}]]')
    assert "marmalade" not in str([request.body for request in house.model.requests])
    house.configure(tools=None)
    await house.say('[[tool read {"path": "note.txt"}]]')
    assert "marmalade" in str(house.model.requests[-1].body)


async def test_a_secret_of_an_agent_that_has_had_no_turn_is_masked(callers, house):
    house.configure(agents={"ownership": "explicit", "entries": {"main": {}, "other": {}}})
    file = house.write(".env", f"SHOP_PW={SECRET}\nCITY=Gwangju-si\n", agent="other")
    await callers.open(tools=FULL)
    assert await callers.call("exec", command=f"cat {file}") == "SHOP_PW=[masked]\nCITY=Gwangju-si"


async def test_rights_are_worked_out_once_and_again_after_an_edit(callers, house, monkeypatch):
    asked = []
    monkeypatch.setattr(policy, "Rights", lambda *found: asked.append(found) or Rights(*found))
    house.write("note.txt", "marmalade")
    await callers.open(tools=FULL)
    both = callers.marker("read", path="note.txt") + callers.marker("exec", command="echo ran")
    await callers.say(both)
    assert (callers.result, len(asked)) == ("ran", 1)
    house.configure(tools={"deny": ["exec"]})
    await callers.say(both)
    assert "denied" in callers.result
    assert len(asked) == 2
