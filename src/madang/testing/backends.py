"""Config for the real Claude Code, its ACP adapter, Codex and Copilot, talking to a FakeModelServer alone.

They are the copies that `.ci/install` installs, run by path with an empty home and a dummy key.
"""

from pathlib import Path
from typing import Literal

from madang.core.codec import Json
from madang.testing import needs
from madang.testing.household import Household
from madang.testing.model_server import FakeModelServer

CLAUDE_MODEL = "claude-cli/claude-sonnet-4-5"
CODEX_MODEL = "openai-codex/gpt-6.1-sol"
COPILOT_MODEL = "github-copilot/claude-sonnet-4.5"
BackendKind = Literal["claude-cli", "acp", "openai-codex", "github-copilot"]
TOOL_PREFIX = "mcp__gw__"  # the model sees our `read` as `mcp__gw__read`


def program(name: str) -> str:
    """The path of `claude`, `claude-agent-acp`, `acpx`, `codex` or `copilot`. Skips the test if it is missing."""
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


def codex_env(server: FakeModelServer, home: Path) -> dict[str, str]:
    """Also writes its config. What Codex would send to any other host goes to the fake, which is no proxy."""
    (home / ".codex").mkdir(parents=True, exist_ok=True)
    (home / ".codex/config.toml").write_text(
        f'openai_base_url = "{server.url}/v1"\nchatgpt_base_url = "{server.url}/chatgpt"\n'
        f'model_providers.fake = {{name = "fake", base_url = "{server.url}/v1", env_key = "CODEX_API_KEY"}}\n'
        'model_provider = "fake"\n'
        'check_for_update_on_startup = false\nanalytics.enabled = false\ncli_auth_credentials_store = "file"\n'
    )
    no_way_out = {
        "HTTPS_PROXY": server.url,
        "https_proxy": server.url,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    return clean_env(home) | no_way_out | {"CODEX_HOME": str(home / ".codex"), "CODEX_API_KEY": "dummy-codex-key"}


def copilot_env(house: Household) -> dict[str, str]:
    """For a Copilot that is not signed in and calls no other host. Offline, it needs a provider and a model."""
    return clean_env(copilot_home(house)) | {
        "COPILOT_OFFLINE": "true",
        "HTTPS_PROXY": house.model.url,  # which is no proxy
        "NO_PROXY": "127.0.0.1",
        "COPILOT_PKG_CACHE_HOME": str(needs.tool("copilot")),
        "COPILOT_PROVIDER_BASE_URL": f"{house.model.url}/v1",
        "COPILOT_PROVIDER_API_KEY": "dummy-copilot-key",
        "COPILOT_MODEL": "gpt-4.1",
    }


def on_backend(house: Household, kind: BackendKind, **settings: object) -> Json:
    """The keys that put an agent, or `agents.defaults`, on that backend. `settings` go to the backend's own block."""
    if kind == "openai-codex":
        codex = {"command": program("codex"), "env": codex_env(house.model, codex_home(house)), **settings}
        return {"model": CODEX_MODEL, "cliBackends": {kind: codex}}
    if kind == "github-copilot":
        copilot = {"command": program("copilot"), "env": copilot_env(house), **settings}
        return {"model": COPILOT_MODEL, "cliBackends": {kind: copilot}}
    env = claude_env(house.model, claude_home(house))
    if kind == "claude-cli":
        return {"model": CLAUDE_MODEL, "cliBackends": {kind: {"command": program("claude"), "env": env, **settings}}}
    options = {"agent": "claude", "command": program("claude-agent-acp"), "env": env, **settings}
    return {"runtime": {"type": "acp", "acp": options}}


def claude_home(house: Household) -> Path:
    return house.folder / "claude-home"


def codex_home(house: Household) -> Path:
    return house.folder / "codex-home"


def copilot_home(house: Household) -> Path:
    return house.folder / "copilot-home"


def use_backend(house: Household, kind: BackendKind, **settings: object) -> None:
    """Put every agent of the household on that backend."""
    house.configure(agents={"defaults": on_backend(house, kind, **settings)})
