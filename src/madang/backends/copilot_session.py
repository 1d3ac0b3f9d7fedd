"""What a Copilot session is opened with, and our messages and tool results in its terms."""

from collections.abc import Mapping
from dataclasses import replace

from madang.backends.claude_code import OUR_TOOLS
from madang.backends.driver import BackendLaunch
from madang.core.codec import Json
from madang.core.envelope import defused
from madang.core.messages import Content, Image, ToolResult, text_of
from madang.models.copilot_login import copilot_place

TOOL_PREFIX = f"{OUR_TOOLS}__"  # Copilot refuses a tool that is named like one of its own
_LONGEST_NAME = 64
_GENERAL_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")
_PROVIDER = {
    "COPILOT_PROVIDER_BASE_URL": "baseUrl",
    "COPILOT_PROVIDER_TYPE": "type",
    "COPILOT_PROVIDER_WIRE_API": "wireApi",
    "COPILOT_PROVIDER_API_KEY": "apiKey",
    "COPILOT_PROVIDER_BEARER_TOKEN": "bearerToken",
}
# Nothing of the user's own Copilot set-up, or of the folder, reaches the persona, and no chat is copied to GitHub.
_ISOLATION: Json = {
    "availableTools": ["custom:*"],
    "disabledMcpServers": ["github-mcp-server", "githubiq"],  # its built-in ones
    "enableConfigDiscovery": False,
    "enableOnDemandInstructionDiscovery": False,
    "enableFileHooks": False,
    "enableHostGitOperations": False,
    "enableSessionStore": False,
    "enableSessionTelemetry": False,
    "enableSkills": False,
    "skipEmbeddingRetrieval": True,
    "customAgentsLocalOnly": True,
    "memory": {"enabled": False},
    "remoteSession": "off",
    "infiniteSessions": {"enabled": False},  # Madang compacts
    "largeOutput": {"enabled": False},  # our tools cut their own results
    "toolSearch": {"enabled": False},
}
LATER_OPTIONS: Json = {"skipCustomInstructions": True, "installedPlugins": [], "manageScheduleEnabled": False}


def with_environment(launch: BackendLaunch, gateway_env: Mapping[str, str]) -> BackendLaunch:
    """A token in the agent's `.env`, perhaps meant for `gh`, would silently take the place of the login."""
    stray = {name for name in _GENERAL_TOKENS if name not in launch.settings.env} | set(launch.settings.clear_env)
    env = {**copilot_place(gateway_env), **launch.env}
    if launch.model:
        env["COPILOT_MODEL"] = launch.model  # with a provider of the user's own, it does not start without
    return replace(launch, env={name: value for name, value in env.items() if name not in stray})


def own_provider(launch: BackendLaunch) -> Json | None:
    """As a server, Copilot does not read these variables by itself."""
    provider = {key: launch.settings.env[name] for name, key in _PROVIDER.items() if name in launch.settings.env}
    return provider if "baseUrl" in provider else None


def session_params(launch: BackendLaunch) -> Json:
    tools = [
        {"name": _shown(tool.name), "description": tool.description, "parameters": tool.parameters}
        for tool in launch.tools
    ]
    provider = own_provider(launch)
    chosen = {
        "model": launch.model,
        "provider": provider,
        # Of a provider's model it knows nothing, and would drop images without a word.
        "modelCapabilities": provider and {"supports": {"vision": True}},
    }
    return {
        **_ISOLATION,
        **{key: value for key, value in chosen.items() if value},
        "clientName": "madang",
        "workingDirectory": str(launch.cwd),
        "streaming": True,
        "systemMessage": {"mode": "replace", "content": launch.system or "\n"},
        "tools": [tool | {"skipPermission": True} for tool in tools],  # our gates judge each call
    }


def message_params(content: Content) -> Json:
    return {"prompt": text_of(content) or "(empty)", "attachments": _images(content, "blob")}


def tool_answer(result: ToolResult) -> Json:
    return {
        "textResultForLlm": text_of(defused(result.content)),
        "resultType": "failure" if result.is_error else "success",
        "binaryResultsForLlm": _images(result.content, "image"),
    }


def _images(content: Content, kind: str) -> list[Json]:
    return [{"type": kind, "data": it.data, "mimeType": it.media_type} for it in content if isinstance(it, Image)]


def _shown(name: str) -> str:
    return TOOL_PREFIX + name if len(TOOL_PREFIX + name) <= _LONGEST_NAME else name
