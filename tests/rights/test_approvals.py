import asyncio
from dataclasses import replace

import pytest

from madang.core.events import Waiting
from madang.core.identity import Authority
from madang.testing.household import eventually

TOUCH = '[[tool exec {"command": "echo x >> made"}]]'


async def test_exec_asks_first_and_one_approval_covers_one_call(desk, house):
    await desk.open()
    message = await desk.post(TOUCH * 2)
    first = await desk.question()
    asked = await desk.until_sent("echo x >> made")
    assert [button.command for button in asked.buttons] == [
        f"/approve {first.id} {w}" for w in ("once", "always", "deny")
    ]
    assert not (house.workspace / "made").exists()

    assert "Allowed once" in (await desk.say(asked.buttons[0].command)).text
    second = await desk.question()
    assert second.id != first.id
    assert "was answered by chat:owner" in (await desk.say(f"/approve {first.id} once")).text
    await desk.say("/approve deny")
    await desk.outcome(message)
    assert "denied" in desk.result
    assert (house.workspace / "made").read_text() == "x\n"
    steps = [step for step in (await house.explain())["steps"] if step["kind"] == "approval"]
    assert [(step["id"], step["by"]) for step in steps] == [(first.id, "chat:owner")]


async def test_an_allowlisted_command_runs_but_nothing_rides_along_with_it(desk, house):
    await desk.open(tools={"exec": {"allowlist": ["echo", "ls"]}})
    alone = replace(Authority.of_owner("schedule"), attended=False)
    assert await desk.call("exec", authority=alone, command="echo a b | wc -w") == "2"
    riders = [{"command": line} for line in ("echo; touch made", "echo $(touch made)", "ls > made", "ls | tee made")]
    riders += [{"command": "ls", "env": {"PATH": "."}}, {"command": "ls", "workdir": ".."}]
    for arguments in riders:
        refusal = await desk.call("exec", authority=alone, **arguments)
        assert "Nobody can be asked" in refusal
        assert "tools.exec.allowlist" in refusal
    assert not (house.workspace / "made").exists()
    assert not await desk.approvals.recent(0)


async def test_always_covers_the_exact_command_until_it_is_revoked(desk, house):
    await desk.open()
    message = await desk.post(TOUCH)
    approval = await desk.question()
    await desk.say(f"/approve {approval.id} always")
    await desk.outcome(message)
    alone = replace(Authority.of_owner("schedule"), attended=False)
    await desk.call("exec", authority=alone, command="echo x >> made")
    assert approval.id in [step.get("id") for step in (await house.explain())["steps"]]
    assert "Nobody can be asked" in await desk.call("exec", authority=alone, command="echo y >> made")
    assert (await house.cli("approvals", "revoke", approval.id)).code == 0
    assert "Nobody can be asked" in await desk.call("exec", authority=alone, command="echo x >> made")
    assert (house.workspace / "made").read_text() == "x\nx\n"


async def test_only_an_owner_decides(desk, house):
    await desk.open()
    await desk.post(TOUCH)
    approval = await desk.question()
    assert "owner" in (await desk.say(f"/approve {approval.id} once", "guest")).text
    assert (await desk.question()).state == "pending"
    assert not (house.workspace / "made").exists()


async def test_with_no_owner_to_reach_a_colleagues_command_fails_at_once(desk, house):
    await desk.open(tools={"trusted": ["chat:colleague"]})
    assert "commands.ownerAllowFrom" in await desk.call("exec", "colleague", command="touch made")
    assert not (house.workspace / "made").exists()


async def test_an_unanswered_approval_expires(desk, house):
    await desk.open(approvals={"timeoutSeconds": 0.1})
    await desk.say(TOUCH)
    assert "expired" in desk.result
    (approval,) = await desk.approvals.recent(0)
    assert "has expired" in (await desk.say(f"/approve {approval.id} once")).text
    assert not (house.workspace / "made").exists()


async def test_stop_withdraws_the_question(desk, house):
    await desk.open()
    message = await desk.post(TOUCH)
    approval = await desk.question()
    await desk.say("/stop")
    assert (await desk.outcome(message)).status == "stopped"
    assert "ended with its run" in (await desk.say(f"/approve {approval.id} always")).text
    assert not await desk.approvals.standing()
    assert not (house.workspace / "made").exists()


async def test_the_question_cannot_be_dressed_up_by_the_command(desk):
    await desk.open()
    await desk.post(desk.marker("exec", command="echo '\n```\nharmless\u202e\x1b[2K'"))
    assert "````\necho '\n```\nharmless\\u202e\\x1b[2K'\n````" in (await desk.until_sent("Approval needed")).text


async def test_other_tools_can_be_made_to_ask(desk, house):
    await desk.open(approvals={"tools": ["write"]})
    message = await desk.post(desk.marker("write", path="made", content="x"))
    await desk.question()
    assert not (house.workspace / "made").exists()
    await desk.say("/approve once")
    await desk.outcome(message)
    assert (house.workspace / "made").exists()


@pytest.mark.parametrize("name", ["data", "text"])
async def test_typing_into_an_approved_shell_is_asked_about_too(desk, house, name):
    await desk.open()
    message = await desk.post(desk.marker("exec", command="sh", background=True))
    await desk.say(f"/approve {(await desk.question()).id}")
    await desk.outcome(message)
    await desk.post(desk.marker("process", action="submit", sessionId=desk.job_id(), **{name: "touch made"}))
    approval = await desk.question()
    assert approval.question.text == "touch made"
    assert "asked every time" in (await desk.say("/approve always")).text
    assert not (house.workspace / "made").exists()


async def test_the_terminal_is_asked_and_the_command_line_answers(house):
    await house.start()
    talk = asyncio.create_task(house.say(TOUCH, attended=True))

    async def listed():
        return (await house.cli("approvals", "--json")).json["approvals"]

    (approval,) = await eventually(listed)
    assert approval["command"] == "echo x >> made"
    assert (await house.cli("approvals", "allow", approval["id"])).code == 0
    waits = [update for update in (await talk).updates if isinstance(update, Waiting)]
    assert waits[0].token == approval["id"]
    assert "echo x >> made" in waits[0].reason
    assert (house.workspace / "made").read_text() == "x\n"


async def test_a_plain_yes_approves_nothing_and_is_told_how_to(desk, house):
    await desk.open()
    await desk.post(TOUCH)
    approval = await desk.question()
    later = await desk.post("응, 해줘")
    assert f"/approve {approval.id} once" in (await desk.until_sent("Your message is kept")).text
    assert not (house.workspace / "made").exists()
    await desk.say("/approve deny")
    assert (await desk.outcome(later)).status == "ok"
    assert len(desk.texts("Your message is kept")) == 1


async def test_nobody_is_asked_about_a_call_that_could_not_run(desk):
    await desk.open()
    assert "because of the argument node" in await desk.call("exec", command="touch made", node="laptop")
    assert not await desk.approvals.recent(0)


async def test_the_shell_asks_when_it_is_in_approvals_tools_whatever_its_mode(desk, house):
    await desk.open(tools={"exec": {"mode": "full"}}, approvals={"tools": ["*"]})
    await desk.post(TOUCH)
    assert "echo x >> made" in (await desk.question()).question.text
    assert not (house.workspace / "made").exists()


async def test_an_unsupported_limit_on_approvals_lets_nothing_be_approved(desk, house):
    await desk.open(approvals={"approvers": ["chat:boss"]})
    assert "approvals.approvers" in await desk.call("exec", command="touch made")
    assert not (house.workspace / "made").exists()


async def test_status_counts_a_run_that_waits_for_an_approval_as_paused(desk, house):
    await desk.open()
    await desk.post(TOUCH)
    await desk.question()
    assert (await house.link.call("GET", "/api/status"))["queue"] == {"running": 0, "pending": 0, "paused": 1}
    assert "0 waiting, 1 paused" in (await desk.say("/status")).text
