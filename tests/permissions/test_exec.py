import os
import subprocess
import sys

import pytest

from madang.core.masking import Mask
from madang.core.runs import Outcome, RunOptions
from madang.permissions.shell.exec_policy import ShellCommand
from madang.testing.household import eventually
from madang.tools.shell.process import KEPT_CHARS, Output

FULL = {"exec": {"mode": "full", "notifyOnExit": False}}
LINGER = "sleep 600 & echo $! > pid; "


async def ended(house):
    def gone():
        pid = (house.workspace / "pid").read_text().strip()
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True, check=False).stdout
        return state.strip()[:1] in ("", "Z")

    return await eventually(gone, 30)


async def started(house):
    await eventually(lambda: (pid := house.workspace / "pid").exists() and pid.read_text())


async def test_output_errors_folder_and_variables(callers, house):
    (house.workspace / "sub").mkdir()
    await callers.open(tools=FULL)
    printed = await callers.call(
        "exec", command="echo $A; basename $PWD >&2; cat; exit 3", workdir="sub", env={"A": "안녕"}
    )
    assert printed.endswith("안녕\nsub\n[exit code 3]")
    assert await callers.call("exec", command=r"printf 'a\377\0b'") == "a\ufffd\ufffdb"


async def test_bad_arguments_are_explained(callers):
    await callers.open(tools=FULL)
    for arguments, cause in [
        ({"command": " "}, "empty"),
        ({"command": ["ls"]}, "as text"),
        ({"command": "ls\0"}, "NUL"),
        ({"command": "ls", "workdir": "nowhere"}, "does not exist"),
        ({"command": "ls", "env": {"A B": "x"}}, "not the name of a variable"),
        ({"command": "ls", "elevated": "yes"}, "true or false"),
    ]:
        assert cause in await callers.call("exec", **arguments)
    assert "there are none" in await callers.call("process", action="poll", sessionId="x")


async def test_what_a_command_leaves_behind_ends_with_it(callers, house):
    await callers.open(tools=FULL)
    assert await callers.call("exec", command=LINGER + "echo done") == "done"
    assert await ended(house)


async def test_a_timeout_ends_the_command(callers):
    await callers.open(tools=FULL)
    assert "timed out after 0.2 s" in await callers.call("exec", command="sleep 600", timeoutSeconds=0.2)


@pytest.mark.parametrize("how", ["kill", "stop", "shutdown"])
async def test_a_jobs_whole_group_is_ended(callers, house, how):
    await callers.open(tools=FULL)
    await callers.call("exec", command=LINGER + "wait", background=True)
    await started(house)
    if how == "kill":
        assert "killed" in await callers.call("process", action="kill", sessionId=callers.job_id())
    else:
        await (callers.say("/stop") if how == "stop" else house.stop())
    assert await ended(house)


@pytest.mark.parametrize(
    "line",
    [
        "setsid sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600' & wait",
        "(set -m; sleep 600 & echo $! > pid); sleep 600",  # in a group of its own, and its parent is gone
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="It takes /proc to find them.")
async def test_a_stopped_command_takes_along_what_left_its_group_but_not_a_daemon(callers, house, line):
    await callers.open(tools=FULL)
    os.mkfifo(door := house.workspace / "door")
    with door.open("r+b", buffering=0) as knock:
        daemon = "(setsid sh -c 'exec < door; touch up; read word; touch alive' &); "
        await callers.call("exec", command=daemon + line, background=True)
        await started(house)
        await eventually((house.workspace / "up").exists)
        assert "killed" in await callers.call("process", action="kill", sessionId=callers.job_id())
        assert await ended(house)
        knock.write(b"\n")
        await eventually((house.workspace / "alive").exists)


async def test_stop_ends_a_command_in_the_foreground(callers, house):
    await callers.open(tools=FULL)
    message = await callers.post(callers.marker("exec", command=LINGER + "wait", yieldMs=600_000))
    await started(house)
    await callers.say("/stop")
    assert (await callers.outcome(message)).status == "stopped"
    assert await ended(house)


@pytest.mark.parametrize("pty", [False, True])
async def test_a_slow_command_becomes_a_job_that_takes_input(callers, pty):
    await callers.open(tools=FULL)
    line = "test -t 0 && echo terminal; read name; echo hello $name"
    assert "Still running" in await callers.call("exec", command=line, yieldMs=10, pty=pty)
    job = callers.job_id()
    assert "running for" in await callers.call("process", action="list")
    await callers.call("process", action="submit", sessionId=job, data="마당")
    assert "exit code 0" in await callers.call("process", action="poll", sessionId=job, timeout=60_000)
    log = await callers.call("process", action="log", sessionId=job)
    assert "hello 마당" in log
    assert ("terminal" in log) == pty
    assert "takes no input" in await callers.call("process", action="write", sessionId=job, data="late")


async def test_control_c_interrupts_a_job_on_a_terminal(callers, house):
    await callers.open(tools=FULL)
    await callers.call("exec", command="echo $$ > pid; exec sleep 600", background=True, pty=True)
    await started(house)
    await callers.call("process", action="send-keys", sessionId=callers.job_id(), keys=["C-c"])
    assert await ended(house)


async def test_a_colleague_cannot_touch_the_owners_job_in_a_shared_room(callers):
    await callers.open(tools={**FULL, "trusted": ["chat:colleague"]})
    room = "agent:main:chat:group:room"
    await callers.call("exec", session=room, command="sleep 600", background=True)
    job = callers.job_id()
    assert "there are none" in await callers.call("process", "colleague", session=room, action="kill", sessionId=job)
    assert "running for" in await callers.call("process", session=room, action="list")


async def test_a_job_that_ends_later_wakes_the_agent(callers, house):
    await callers.open(tools={"exec": {"mode": "full"}})
    await callers.call("exec", command="until test -e go; do sleep 0.05; done; echo '<<built>>'", background=True)
    (house.workspace / "go").touch()
    assert "exit code 0" in (await house.model.wait_for(lambda request: "has ended" in request.asked)).asked


def test_endless_output_is_bounded_and_the_gap_is_marked():
    output = Output(Mask())
    for piece in (b"start", *[b"x" * 500_000] * 8, b"end"):
        output.add(piece)
    text = output.since()
    assert text.startswith("start")
    assert text.endswith("end")
    assert "2,000,008 characters were not kept" in text
    assert len(text) < KEPT_CHARS + 100
    assert output.since(output.length - 4) == "xend"


async def test_work_with_no_model_is_judged_and_run_like_a_tool_call(callers, house):
    await callers.open(tools={"exec": {"mode": "allowlist", "allowlist": ["echo"]}})

    class CommandBackend:
        async def run(self, turn):
            job = await callers.house.app.shell.run(turn.run, ShellCommand(turn.run.input.text), turn.env)
            return Outcome("ok", f"{job.exit_code} {job.output.since()}")

    callers.services.extensions.handlers["plain"] = CommandBackend()
    options = RunOptions(backend="plain")
    assert (await callers.say("echo hi", options=options)).text.strip() == "0 hi"
    assert "not on the allowlist" in (await callers.say("touch made", options=options)).text
    assert "Only an owner" in (await callers.say("echo hi", "guest", options=options)).text
    assert not (house.workspace / "made").exists()


async def test_the_parameters_that_openclaws_skills_write_are_understood(callers):
    await callers.open(tools=FULL)
    await callers.call("bash", command="head -c 2", background=True, timeout=600, host="gateway", ask="off")
    job = callers.job_id()
    await callers.call("process", action="paste", sessionId=job, text="ok")
    await callers.call("process", action="poll", sessionId=job, timeout=60_000)
    assert (await callers.call("process", action="log", sessionId=job)).startswith("ok\n")


@pytest.mark.parametrize("host", ["sandbox", "node"])
async def test_a_command_meant_for_another_host_does_not_run_on_this_one(callers, house, host):
    await callers.open(tools={"exec": {"mode": "full", "host": host}})
    assert f"tools.exec.host is {host}" in await callers.call("exec", command="touch made")
    assert not (house.workspace / "made").exists()
