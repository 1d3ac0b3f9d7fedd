import asyncio
import os
import signal
import subprocess
import sys

import pytest

from madang.config.running.pidfile import presence
from madang.testing import Reply, eventually, needs


async def test_with_no_gateway_commands_run_their_own_turns_and_read_the_state(house):
    first, second = await asyncio.gather(
        house.cli("agent", "--message", "<<a>>", "--json"), house.cli("agent", "--session", "Work", "-m", "<<b>>")
    )
    assert first.json.keys() >= {"agentId", "sessionKey", "runId", "text", "usage"}
    assert (first.json["text"], first.json["sessionKey"], second.stdout) == ("ack:a", "agent:main:main", "ack:b\n")
    assert (await house.cli("chat", stdin="<<c>>\n\n/think low\n")).stdout == "ack:c\nThinking: low\n"
    sessions = (await house.cli("sessions", "--json")).json["sessions"]
    assert [session["key"] for session in sessions] == ["agent:main:main", "agent:main:work"]
    assert "agent: ack:c" in (await house.cli("sessions", "show")).stdout
    assert (await house.cli("status", "--json")).json["gateway"] == {"running": False}


async def test_mistakes_get_a_message_and_an_exit_code(house):
    await house.start()
    for args, code, words in [
        (("agent", "--agent", "nobody", "-m", "hi"), 1, "The agents are: main"),
        (("agent", "-m", " "), 2, "empty"),
        (("explain", "last"), 1, "Nothing has run"),
        (("sessoins",), 2, "No such command"),
    ]:
        done = await house.cli(*args)
        assert (done.code, words in done.stderr, "Traceback" in done.stderr, done.stdout) == (code, True, False, "")


class Terminal:
    """Real tmux, on a socket of its own."""

    def __init__(self, house):
        self._tmux = [needs.program("tmux"), "-u", "-f", "/dev/null", "-S", str(house.folder / "tmux")]
        self._env = house.env

    def run(self, *args):
        return subprocess.run([*self._tmux, *args], env=self._env, capture_output=True, text=True).stdout

    def open(self, *args):
        self.run("new-session", "-d", "-x", "100", "-y", "50", sys.executable, "-m", "madang", *args)

    def screen(self):
        return self.run("capture-pane", "-p").rstrip()

    async def shows(self, text):
        await eventually(lambda: text in self.screen())

    async def ready(self):
        await eventually(lambda: self.screen().endswith("❯"))


@pytest.fixture
def terminal(house):
    yield (terminal := Terminal(house))
    terminal.run("kill-server")


async def test_chat_streams_markdown_recalls_lines_and_stops_a_turn_on_ctrl_c(house, terminal):
    house.model.script("**마감(금요일)**은 `soon`", Reply(text="A long story begins", hold=asyncio.Event()))
    terminal.open("gateway", "run", "--chat")
    await terminal.ready()
    terminal.run("send-keys", "언제?", "Enter")
    await terminal.shows("마감(금요일)은 soon")
    await terminal.ready()
    terminal.run("send-keys", "Up", "Enter")
    await terminal.shows("\nA ")
    assert house.model.requests[1].asked.endswith("언제?")
    terminal.run("send-keys", "C-c")
    await terminal.shows("Stopped.")
    await terminal.ready()
    terminal.run("send-keys", "<<c>>", "Enter")
    await terminal.shows("ack:c")
    assert "[stopped here]" in house.model.requests[2].text
    terminal.run("send-keys", "C-d")
    await eventually(lambda: presence(house.home) is None)


NOTING_MODES = """
import runpy, sys, termios
path, set_mode = sys.argv.pop(1), termios.tcsetattr
def noted(terminal, when, mode):
    set_mode(terminal, when, mode)
    with open(path, "a") as modes:
        print("cooked" if mode[3] & termios.ISIG else "raw", file=modes)
termios.tcsetattr = noted
runpy.run_module("madang", run_name="__main__")
"""


@pytest.mark.parametrize("ending", ["C-d", "SIGTERM"])
async def test_ctrl_c_stays_a_key_while_the_chat_prints_and_is_a_signal_again_after_it(house, terminal, ending):
    modes = house.folder / "modes"
    terminal.run("new-session", "-d", sys.executable, "-c", NOTING_MODES, str(modes), "chat")
    await terminal.ready()
    terminal.run("send-keys", "<<a>>", "Enter")
    await terminal.shows("ack:a")
    await terminal.ready()
    assert set(modes.read_text().split()) == {"raw"}
    if ending == "SIGTERM":
        os.kill(int(terminal.run("display-message", "-p", "#{pane_pid}")), signal.SIGTERM)
    else:
        terminal.run("send-keys", ending)
    await eventually(lambda: not terminal.screen())
    assert modes.read_text().split()[-1] == "cooked"


async def test_a_chat_hands_its_turns_over_to_a_gateway_that_starts_later(house, terminal):
    terminal.open("chat")
    await terminal.ready()
    house.model.gate.clear()
    terminal.run("send-keys", "<<a>>", "Enter")
    await house.model.wait_for(1)
    await house.spawn()
    house.model.gate.set()
    await terminal.shows("ack:a")
