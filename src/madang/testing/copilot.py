"""Config for the real GitHub Copilot CLI: offline, with an empty home, and a FakeModelServer as its provider."""

from pathlib import Path

from madang.core.codec import Json
from madang.testing import backends, needs
from madang.testing.household import Household

COPILOT_TEST_MODEL = "github-copilot/claude-sonnet-4.5"


def copilot_home(house: Household) -> Path:
    return house.folder / "copilot-home"


def copilot_env(house: Household) -> dict[str, str]:
    """For a Copilot that is not signed in and calls no other host. Offline, it needs a provider and a model."""
    return backends.clean_env(copilot_home(house)) | {
        "COPILOT_OFFLINE": "true",
        "HTTPS_PROXY": house.model.url,  # which is no proxy
        "NO_PROXY": "127.0.0.1",
        "COPILOT_PKG_CACHE_HOME": str(needs.tool("copilot")),
        "COPILOT_PROVIDER_BASE_URL": f"{house.model.url}/v1",
        "COPILOT_PROVIDER_API_KEY": "dummy-copilot-key",
        "COPILOT_MODEL": "gpt-4.1",
    }


def on_copilot(house: Household, **settings: object) -> Json:
    """The keys that put an agent, or `agents.defaults`, on Copilot. `settings` go to the backend's own block."""
    backend = {"command": backends.program("copilot"), "env": copilot_env(house), **settings}
    return {"model": COPILOT_TEST_MODEL, "cliBackends": {"github-copilot": backend}}
