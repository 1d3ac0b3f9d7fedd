"""Config for the real Claude Code and its ACP adapter, talking to a FakeModelServer and to nothing else.

They are the copies that `.ci/install` installs, run by path with an empty home and a dummy key.
"""

from pathlib import Path
from typing import Literal

from madang.core.codec import Json
from madang.testing import needs
from madang.testing.household import Household
from madang.testing.model_server import FakeModelServer

CLAUDE_MODEL = "claude-cli/claude-sonnet-4-5"
TOOL_PREFIX = "mcp__gw__"  # the model sees our `read` as `mcp__gw__read`


def program(name: str) -> str:
    """The path of `claude`, `claude-agent-acp`, `acpx` or `codex`. Skips the test if it is not installed."""
    return str(needs.tool(f"backends/node_modules/.bin/{name}"))


def clean_env(home: Path) -> dict[str, str]:
    """An empty home, and a PATH with Node and the system's commands alone."""
    home.mkdir(parents=True, exist_ok=True)
    return {"HOME": str(home), "PATH": f"{needs.tools_folder() / 'node/bin'}:/usr/bin:/bin"}


def claude_env(server: FakeModelServer, home: Path) -> dict[str, str]:
    return clean_env(home) | {
        "CLAUDE_CONFIG_DIR": str(home / ".claude"),
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_API_KEY": "dummy-claude-key",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def on_backend(house: Household, kind: Literal["claude-cli", "acp"], **settings: object) -> Json:
    """The keys that put an agent, or `agents.defaults`, on that backend. `settings` go to the backend's own block."""
    env = claude_env(house.model, claude_home(house))
    if kind == "claude-cli":
        return {"model": CLAUDE_MODEL, "cliBackends": {kind: {"command": program("claude"), "env": env, **settings}}}
    options = {"agent": "claude", "command": program("claude-agent-acp"), "env": env, **settings}
    return {"runtime": {"type": "acp", "acp": options}}


def claude_home(house: Household) -> Path:
    return house.folder / "claude-home"


def use_backend(house: Household, kind: Literal["claude-cli", "acp"], **settings: object) -> None:
    """Put every agent of the household on that backend."""
    house.configure(agents={"defaults": on_backend(house, kind, **settings)})
