import subprocess
from dataclasses import replace
from itertools import pairwise

import pytest

from madang.core.identity import Authority
from madang.core.messages import ToolCall
from madang.core.tools import ToolError
from madang.testing import needs
from madang.testing.household import eventually

FULL = {"exec": {"mode": "full", "notifyOnExit": False}}
ELEVATED = {"enabled": True, "allowFrom": {"chat": ["owner"]}}


def sandboxed(**sandbox):
    return {"defaults": {"sandbox": {"mode": "all", **sandbox}}}


@pytest.fixture
def bubblewrap():
    argv = [needs.program("bwrap"), "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    if subprocess.run(argv, capture_output=True, check=False).returncode:
        needs.missing("user namespaces for bubblewrap")


@pytest.fixture
def docker(house):
    """A stand-in that records its arguments. `run` waits while a file named `hold` exists."""
    folder = house.folder / "bin"
    folder.mkdir()
    (folder / "docker").write_text(
        f'#!/bin/sh\nprintf "%s\\n" "$@" > {folder}/$1.args; env > {folder}/$1.env\n'
        f'[ -e {folder}/down ] && echo "no engine" >&2 && exit 1\n'
        f'[ "$1" = run ] && [ -e {folder}/hold ] && exec sleep 600\nexit 0\n'
    )
    (folder / "docker").chmod(0o755)
    house.env["PATH"] = f"{folder}:{house.env['PATH']}"
    return folder


async def test_by_default_the_sandbox_has_no_network_and_no_workspace(bubblewrap, callers, house):
    house.write("diary.txt", "private")
    await callers.open(tools=FULL, agents=sandboxed())
    reach = f"echo > /dev/tcp/127.0.0.1/{house.model.port} && echo reached"
    assert "reached" not in await callers.call("exec", command=reach)
    seen = await callers.call("exec", command=f"cat {house.workspace}/diary.txt {house.home.config_file}")
    assert seen.count("No such file") == 2
    assert "sandbox.workspaceAccess" in await callers.call("read", path="diary.txt")
    scratch = await callers.call("exec", command="echo kept > note; pwd")
    assert "kept" in await callers.call("read", path=f"{scratch}/note")

    house.configure(agents=sandboxed(docker={"network": "bridge"}))
    await callers.services.config.refresh()
    assert await callers.call("exec", command=reach) == "reached"


@pytest.mark.parametrize("access", ["ro", "rw"])
async def test_workspace_access_binds_commands_and_file_tools(bubblewrap, callers, house, access):
    house.write("notes.txt", "hello")
    house.write(".env", "CITY=Busan\n")
    await callers.open(tools=FULL, agents=sandboxed(workspaceAccess=access))
    assert await callers.call("exec", command='cat notes.txt; echo " $CITY"') == "hello Busan"
    await callers.call("exec", command="touch by-shell; echo A=1 >> .env")
    await callers.call("write", path="by-tool", content="x")
    assert [(house.workspace / name).exists() for name in ("by-shell", "by-tool")] == [access == "rw"] * 2
    assert (house.workspace / ".env").read_text() == "CITY=Busan\n"


async def test_a_command_cannot_plant_variables_for_the_host(bubblewrap, callers, house):
    await callers.open(tools=FULL, agents=sandboxed(workspaceAccess="rw"))
    await callers.call("exec", command="echo PLANTED=1 | tee .env .ENV other; mv other .env")
    assert "PLANTED" not in await callers.call("exec", command="env")


async def test_state_and_other_workspaces_are_hidden_inside_a_wide_cwd(bubblewrap, callers, house):
    agents = sandboxed(workspaceAccess="rw")
    agents["entries"] = {"main": {"default": True, "cwd": "~"}, "other": {"workspace": "~/team/other"}}
    house.configure(agents=agents)
    house.write("theirs.txt", "x", agent="other")
    house.write("mine.txt", "x")
    await callers.open(tools=FULL)
    await callers.call("exec", command="mv team moved")
    found = await callers.call("exec", command="find . -type f")
    assert "mine.txt" in found
    assert "theirs.txt" not in found
    assert "madang.json" not in found
    assert "madang.db" not in found


async def test_a_sandboxed_colleague_does_not_see_the_owners_memory(bubblewrap, callers, house):
    house.write("MEMORY.md", "the door code is 44179350")
    house.write("memory/2026-01-01.md", "the safe is 99026481")
    await callers.open(tools={**FULL, "trusted": ["chat:colleague"]}, agents=sandboxed(workspaceAccess="ro"))
    seen = await callers.call("exec", "colleague", command="cat MEMORY.md memory/*.md")
    assert "44179350" not in seen
    assert "99026481" not in seen
    assert "44179350" in await callers.call("exec", command="cat MEMORY.md")


async def test_a_sandboxed_job_has_a_terminal_and_ends_when_killed(bubblewrap, callers, house):
    await callers.open(tools=FULL, agents=sandboxed(workspaceAccess="rw"))
    line = 'test -t 0 && read word; setsid flock held sh -c "echo $word > up; sleep 600" & wait'
    await callers.call("exec", command=line, background=True, pty=True)
    job = callers.job_id()
    await callers.call("process", action="submit", sessionId=job, data="hi")
    assert await eventually(lambda: (up := house.workspace / "up").exists() and up.read_text()) == "hi\n"
    await callers.call("process", action="kill", sessionId=job)
    assert await callers.call("exec", command="flock -w 9 held echo free") == "free"


async def test_a_missing_sandbox_refuses_and_never_falls_back(callers, house):
    house.env["PATH"] = str(house.folder / "empty")
    await callers.open(tools=FULL, agents=sandboxed(backend="bubblewrap", workspaceAccess="rw"))
    assert "bwrap is not on PATH" in await callers.call("exec", command=": > made")
    assert not (house.workspace / "made").exists()


async def test_a_stopped_docker_engine_refuses_before_anyone_is_asked(callers, docker):
    (docker / "down").touch()
    await callers.open(agents=sandboxed(backend="docker"))
    assert "no engine" in await callers.call("exec", command="true")
    assert not (docker / "run.args").exists()


async def test_dockers_command_line_and_the_removal_of_its_container(callers, house, docker):
    house.write(".env", "WEATHER_KEY=wk-7Qm2xLp9Zr4Tn8Vb\n")
    (docker / "hold").touch()
    await callers.open(tools=FULL, agents=sandboxed(workspaceAccess="ro", docker={"image": "tools:1", "memory": "1g"}))
    await callers.call("exec", command="make test", background=True, env={"DOCKER_HOST": "elsewhere"})
    environment = await eventually(lambda: (file := docker / "run.env").exists() and file.read_text())
    argv = (docker / "run.args").read_text().splitlines()
    options = list(pairwise(argv))
    workspace = house.workspace.resolve()
    assert {("--network", "none"), ("--cap-drop", "ALL"), ("--memory", "1g"), ("tools:1", "/bin/sh")} <= set(options)
    assert ("--mount", f"type=bind,source={workspace},target={workspace},readonly") in options
    assert "--read-only" in argv
    assert argv[-1] == "make test"
    assert "wk-7Qm2" not in " ".join(argv)
    assert "export WEATHER_KEY=wk-7Qm2" in environment
    assert not any(line.startswith("DOCKER_HOST") for line in environment.splitlines())
    await callers.call("process", action="kill", sessionId=callers.job_id())
    assert (docker / "rm.args").read_text().split() == ["rm", "--force", dict(options)["--name"]]


async def test_a_backends_own_shell_is_refused_in_a_sandboxed_session(callers):
    await callers.open(tools=FULL, agents=sandboxed())

    async def as_a_backend_would(turn, model):
        with pytest.raises(ToolError, match="sandboxed"):
            await turn.tools.check(ToolCall("own", "exec", {"command": "ls"}))

    callers.services.extensions.before_model.append(as_a_backend_would)
    assert (await callers.say("hello")).status == "ok"


async def test_elevation_is_off_until_it_is_granted(callers, house):
    await callers.open(tools=FULL, agents=sandboxed())
    assert "tools.elevated.enabled" in (await callers.say("/elevated full")).text
    assert "tools.elevated.enabled" in await callers.call("exec", command="touch made", elevated=True)
    assert not (house.workspace / "made").exists()


async def test_elevated_on_keeps_approvals_and_full_skips_them_for_that_sender_alone(bubblewrap, callers, house):
    await callers.open(tools={**FULL, "elevated": ELEVATED, "trusted": ["chat:colleague"]}, agents=sandboxed())
    room, touch = "agent:main:chat:group:room", f"touch {house.folder}/made"
    await callers.say("/elevated on", session=room)
    message = await callers.post(callers.marker("exec", command=touch), session=room)
    assert "outside the sandbox" in (await callers.question()).question.place
    await callers.say("/approve deny", session=room)
    await callers.outcome(message)

    await callers.say("/elevated full", session=room)
    assert "allowFrom.chat" in (await callers.say("/elevated full", "colleague", room)).text
    await callers.call("exec", "colleague", session=room, command=touch)
    await callers.call(
        "exec", authority=replace(Authority.of_owner("schedule"), attended=False), session=room, command=touch
    )
    assert not (house.folder / "made").exists()
    await callers.call("exec", session=room, command=touch)
    assert (house.folder / "made").exists()


async def test_an_unsupported_limit_on_elevation_keeps_everyone_inside(callers):
    await callers.open(tools={**FULL, "elevated": {**ELEVATED, "denyFrom": {"chat": ["owner"]}}}, agents=sandboxed())
    assert "tools.elevated.denyFrom" in (await callers.say("/elevated full")).text
    assert "tools.elevated.denyFrom" in await callers.call("exec", command="true", elevated=True)


async def test_variables_in_an_agent_dir_are_hidden_inside_cwd(bubblewrap, callers, house):
    file = house.write("private/.env", "CITY=Busan\n")
    await callers.open(
        tools=FULL, agents={**sandboxed(workspaceAccess="ro"), "entries": {"main": {"agentDir": str(file.parent)}}}
    )
    seen = await callers.call("exec", command="echo $CITY; cat private/.env")
    assert "Busan" in seen
    assert "CITY=" not in seen


async def test_only_a_sandbox_with_a_network_is_given_the_proxy(bubblewrap, callers, house):
    house.env["HTTPS_PROXY"] = "http://proxy.test:3128"
    await callers.open(tools=FULL, agents=sandboxed())
    assert await callers.call("exec", command="echo at:$https_proxy") == "at:"
    house.configure(agents=sandboxed(docker={"network": "bridge"}))
    await callers.services.config.refresh()
    assert await callers.call("exec", command="echo at:$https_proxy") == "at:http://proxy.test:3128"
