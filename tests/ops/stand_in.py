"""Stands in for `systemctl` or `launchctl`, by its first argument. It really runs what the unit or the plist says,
in the environment that the file gives, and logs and refuses any call that it does not know."""

import json
import os
import plistlib
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

HOME = Path(os.environ["HOME"])
STATE = HOME / "manager.json"
state = json.loads(STATE.read_text()) if STATE.exists() else {"calls": [], "unknown": [], "pid": 0}


def leave(code=0, message=""):
    STATE.write_text(json.dumps(state))
    print(message, file=sys.stderr if code else sys.stdout)
    sys.exit(code)


def alive():
    try:
        return Path(f"/proc/{state['pid']}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def spawn(argv, variables, printed):
    with Path(printed).open("ab") as out:
        env = {"HOME": str(HOME), **variables}
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
        state["pid"] = subprocess.Popen(argv, env=env, cwd=HOME, start_new_session=True, **streams).pid


def words(value):
    assert "%" not in value.replace("%%", ""), "a specifier"
    quoted = re.findall(r'"([^"]*)"', value)
    return [re.sub(r"\\x(..)", lambda m: chr(int(m[1], 16)), word).replace("%%", "%") for word in quoted]


def systemctl(*args):
    folder = HOME / ".config/systemd/user"
    if (HOME / "no-session").exists():
        leave(1, "Failed to connect to bus: No medium found")
    loaded = state.setdefault("loaded", {})
    match args:
        case ("--user", "daemon-reload"):
            state["loaded"] = {path.name: path.read_text() for path in folder.glob("*.service")}
        case ("--user", "show", "--property=ActiveState,SubState,MainPID", _):
            idle = ("activating", "auto-restart", 0) if state["pid"] else ("inactive", "dead", 0)
            active, sub, pid = ("active", "running", state["pid"]) if alive() else idle
            leave(0, f"MainPID={pid}\nActiveState={active}\nSubState={sub}")
        case ("--user", "enable" | "disable" | "start" | "stop", name) if name not in loaded:
            leave(5, f"Unit {name} not found.")
        case ("--user", "enable" | "disable" as verb, _):
            state["enabled"] = verb == "enable"
        case ("--user", "start", name):
            lines = [line.split("=", 1) for line in loaded[name].splitlines() if re.match(r"\w+=", line)]
            variables = dict(words(value)[0].split("=", 1) for key, value in lines if key == "Environment")
            if not alive():
                spawn(words(dict(lines)["ExecStart"]), variables, HOME / "journal")
        case ("--user", "stop", _):
            if alive():
                os.kill(state["pid"], signal.SIGTERM)
            while alive():
                time.sleep(0.02)
            state["pid"] = 0
        case _:
            return False
    return True


def launchctl(*args):
    domain = f"gui/{os.getuid()}"
    if state.get("leaving") and not alive():
        state.update(target=None, leaving=False)
    match args:
        case ("enable", target) if target.startswith(f"{domain}/"):
            state["enabled"] = True
        case ("bootstrap", where, file) if where == domain:
            if state.get("target") or Path(file).stat().st_mode & 0o022:
                leave(5, "Bootstrap failed: 5: Input/output error")
            job = plistlib.loads(Path(file).read_bytes())
            assert job["RunAtLoad"] is job["KeepAlive"] is True
            assert job["ExitTimeOut"] > 20
            state["target"] = f"{domain}/{job['Label']}"
            spawn(job["ProgramArguments"], job["EnvironmentVariables"], job["StandardErrorPath"])
        case ("print" | "bootout", target) if target != state.get("target"):
            leave(113, f'Could not find service "{target}" in domain for user gui')
        case ("print", target):
            facts = f"running\n\tpid = {state['pid']}" if alive() else "spawn scheduled\n\tlast exit code = 1"
            leave(0, f"{target} = {{\n\tstate = {facts}\n\tendpoints = {{\n\t\tstate = active\n\t}}\n}}")
        case ("bootout", _):  # it does not wait
            if alive():
                os.kill(state["pid"], signal.SIGTERM)
            state["leaving"] = True
        case _:
            return False
    return True


state["calls"].append(sys.argv[2:])
if not {"systemctl": systemctl, "launchctl": launchctl}[sys.argv[1]](*sys.argv[2:]):
    state["unknown"].append(sys.argv[2:])
    leave(64, "Unknown command.")
leave()
