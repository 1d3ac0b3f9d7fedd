"""A CLI whose own tools Madang cannot see is not run twice for one message."""

import sys

import pytest

PROGRAM = """
import os, sys
print("started", file=open("starts.log", "a"), flush=True)
if os.path.exists("fault"):
    os.unlink("fault")
    {end}
print('{{"result": "hello"}}')
"""


@pytest.mark.parametrize(
    ("end", "own_tools", "status", "starts"),
    [
        ("os.kill(os.getpid(), 9)", True, "failed", 2),
        ("sys.exit('Out of disk')", True, "failed", 2),
        ("sys.exit('Session 1 not found')", True, "ok", 3),
        ("os.kill(os.getpid(), 9)", False, "ok", 3),
    ],
)
async def test_a_cli_is_started_again_only_if_that_repeats_nothing(house, end, own_tools, status, starts):
    args = ["-c", PROGRAM.format(end=end)]
    descriptor = {"command": sys.executable, "args": args, "sessionArg": "--session", "ownTools": own_tools}
    house.configure(agents={"defaults": {"model": "my-cli/default", "cliBackends": {"my-cli": descriptor}}})
    await house.start()
    await house.say("first")
    house.write("fault", "")
    assert (await house.say("second")).status == status
    assert (house.workspace / "starts.log").read_text().count("started") == starts
