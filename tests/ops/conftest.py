import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from madang.config.running.pidfile import running_gateways


@pytest.fixture
def manager(house):
    """Call it with `systemctl` or `launchctl`. PATH then holds that stand-in alone, so the real one is never found."""
    programs, state = house.folder / "bin", house.folder / "manager.json"
    programs.mkdir()
    house.env["PATH"] = str(programs)

    def use(name):
        script = Path(__file__).with_name("stand_in.py")
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{script}" {name} "$@"\n')
        (programs / name).chmod(0o755)
        return lambda: json.loads(state.read_text())

    yield use
    if state.exists():
        last = json.loads(state.read_text())
        if last["pid"] in (each.pid for each in running_gateways(house.home)):
            with suppress(ProcessLookupError):
                os.kill(last["pid"], signal.SIGKILL)
        assert not last["unknown"]
