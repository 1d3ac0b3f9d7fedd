"""A systemd user unit."""

import re
from collections.abc import Mapping
from pathlib import Path

from madang.config.home import Home
from madang.core.errors import MadangError
from madang.ops.service.manager import COMMAND, STOP_SECONDS, ServiceState, name_suffix, run, user_folder

_UNIT = """\
# Written by `madang gateway install`, which replaces it. Put your own changes in `systemctl --user edit {name}`.
[Unit]
Description=Madang gateway
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={command}
{environment}
Restart=always
RestartSec=5
# Only the gateway is told to stop, so the commands of a turn that is finishing are not cut off.
KillMode=mixed
TimeoutStopSec={stop_seconds}
# A command that runs out of memory must not take the gateway with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""
_NO_SESSION = (
    " This login has no systemd user session. Log in as this user directly and not through su or sudo, "
    "or use `madang gateway run`."
)


class Systemd:
    """The service manager of Linux."""

    kind = "systemd"

    def __init__(self, program: str, home: Home, environ: Mapping[str, str]) -> None:
        self._program = program
        self._environ = environ
        self._name = f"madang-gateway{name_suffix(home, environ)}.service"
        settings = Path(environ.get("XDG_CONFIG_HOME") or user_folder(environ) / ".config")
        self.file = settings / "systemd/user" / self._name
        self.output = f"`journalctl --user -u {self._name}`"

    def definition(self, variables: Mapping[str, str]) -> bytes:
        return _UNIT.format(
            name=self._name,
            command=" ".join(map(_quoted, COMMAND)),
            environment="\n".join(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
            stop_seconds=STOP_SECONDS,
        ).encode(errors="surrogateescape")

    def variables(self) -> dict[str, str]:
        unit = self.file.read_text("utf-8", "surrogateescape")
        return {name: _unquoted(value) for name, value in re.findall(r'(?m)^Environment="(\w+)=(.*)"$', unit)}

    async def register(self) -> str | None:
        await self._do("daemon-reload")
        await self._do("enable", self._name)
        return "To keep it running while you are logged out, and start it at boot, run `loginctl enable-linger` once."

    async def unregister(self) -> None:
        await self._do("disable", self._name)
        self.file.unlink()
        await self._do("daemon-reload")

    async def start(self) -> None:
        await self._do("start", self._name)

    async def stop(self) -> None:
        await self._do("stop", self._name)

    async def state(self) -> ServiceState:
        shown = await self._do("show", "--property=ActiveState,SubState,MainPID", self._name)
        facts = dict(re.findall(r"^(\w+)=(.*)$", shown, re.MULTILINE))
        word = facts.get("ActiveState", "unknown")
        pid = int(facts.get("MainPID") or 0)
        return ServiceState(word, pid or None, word == "failed" or facts.get("SubState", "").startswith("auto-restart"))

    async def _do(self, *words: str) -> str:
        code, said = await run([self._program, "--user", *words], self._environ)
        if code:
            advice = _NO_SESSION if "Failed to connect" in said or "not been booted" in said else ""
            raise MadangError(f"`systemctl --user {' '.join(words)}` failed: {said.rstrip('.')}.{advice}")
        return said


def _unquoted(text: str) -> str:
    return re.sub(r"\\x([0-9a-f]{2})", lambda found: chr(int(found[1], 16)), text.replace("%%", "%"))


def _quoted(word: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\x{ord(found[0]):02x}", word)
    return '"' + escaped.replace("%", "%%") + '"'
