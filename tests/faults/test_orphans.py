"""A command is tied to the life of whoever started it before it runs at all."""

import subprocess
import sys

import pytest

# The parent dies at its first chance after the command has started.
DYING_PARENT = """
import asyncio, os, subprocess
from madang.system.children import child

start = subprocess.Popen.__init__

def start_and_die(self, argv, **options):
    start(self, argv, **options)
    if argv[0] == "sleep":
        os.kill(os.getpid(), 9)

async def main():
    async with child(["sleep", "100"], cwd=None, env={"PATH": os.defpath}, stdout=1):
        pass

subprocess.Popen.__init__ = start_and_die
asyncio.run(main())
"""
# The command's child, once it has a session of its own, kills the process that runs the job.
KILLED_IN_A_JOB = """
import asyncio, os, pathlib
from madang.core.masking import Mask
from madang.tools.shell.process import ShellProcess
from madang.permissions.shell.sandbox import SandboxLaunch

line = f"setsid sh -c 'kill -9 {os.getpid()}; exec sleep 100' > /proc/{os.getpid()}/fd/1 & wait"
asyncio.run(ShellProcess(SandboxLaunch(["sh", "-c", line], pathlib.Path(), {"PATH": os.defpath}), Mask()).run())
"""


def test_a_kill_in_the_instant_that_a_command_starts_leaves_no_orphan():
    # The command holds the output pipe, so this returns only when the command has ended too.
    ended = subprocess.run([sys.executable, "-c", DYING_PARENT], stdout=subprocess.PIPE, timeout=60, check=False)
    assert ended.returncode == -9


@pytest.mark.skipif(sys.platform != "linux", reason="It takes /proc to find it.")
def test_a_kill_leaves_no_child_of_a_command_that_took_a_session_of_its_own():
    ended = subprocess.run([sys.executable, "-c", KILLED_IN_A_JOB], stdout=subprocess.PIPE, timeout=60, check=False)
    assert ended.returncode == -9
