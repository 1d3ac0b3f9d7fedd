"""What a Codex thread is told: the settings that leave it only our tools, and our messages in its format."""

import re

from madang.backends.bridge import SERVER
from madang.backends.driver import BackendLaunch
from madang.core.codec import Json, dumps, short_hash
from madang.core.envelope import defused
from madang.core.messages import AssistantMessage, Content, Image, Message, Text, ToolResult, text_of

# With no environment, its shell, patch and image tools have no machine to work on. A resumed thread would get one.
NO_ENVIRONMENT: Json = {"environments": []}
_FEATURES_OFF = (
    *("shell_tool", "shell_snapshot", "unified_exec", "view_image", "image_generation", "browser_use", "computer_use"),
    *("apps", "plugins", "tool_suggest", "hooks", "memories", "goals", "multi_agent", "multi_agent_v2", "sleep_tool"),
    "unbounded_connection_retries",
)
_FEATURES_KEPT = ("code_mode", "respect_system_proxy", "secret_auth_storage")
FLAGS = ("app-server", *(f"--disable={feature}" for feature in _FEATURES_OFF))
_SETTINGS = {
    "web_search": "disabled",
    "agents.enabled": False,
    "tools.experimental_request_user_input.enabled": False,
    "tools.update_plan.enabled": False,
    "skills.include_instructions": False,
    "cloud.skills.enabled": False,
    "notify": [],
    "project_doc_max_bytes": 0,
    "include_permissions_instructions": False,  # they would call our tools' files read-only
    "include_collaboration_mode_instructions": False,
    "include_environment_context": False,
    "tool_output_token_limit": 200_000,  # our tools cut their own results
    # Otherwise most models could call ours only from a script, which goes on while an approval waits.
    "features.code_mode": {"direct_only_tool_namespaces": [SERVER]},
}
_ONLY_OURS = f"Files and commands are reached only with the tools in `{SERVER}`. Your built-in apply_patch is off."
_EFFORT = {"off": "low", "minimal": "low", "adaptive": None, "max": "xhigh", "ultra": "xhigh"}  # all models take these


def thread_params(launch: BackendLaunch, own_config: Json, key_variable: str | None) -> Json:
    """`own_config` is the user's config of Codex. With `key_variable`, that API key pays in place of a login."""
    config = _SETTINGS | {"mcp_servers": {name: {"enabled": False} for name in own_config.get("mcp_servers") or ()}}
    # Whatever the user has opted into may be one more tool.
    opted = (name for name, on in (own_config.get("features") or {}).items() if on and name not in _FEATURES_KEPT)
    config |= {f"features.{name}": False for name in opted}
    if key_variable:  # as a provider, since a login with it would replace the stored one
        url = own_config.get("openai_base_url") or "https://api.openai.com/v1"
        config["model_provider"] = "madang"
        config["model_providers.madang"] = {"name": "OpenAI", "base_url": url, "env_key": key_variable}
    tools = [
        {"type": "function", "name": tool.name, "description": tool.description, "inputSchema": tool.parameters}
        for tool in launch.tools
    ]
    namespace = {"type": "namespace", "name": SERVER, "description": "Your tools.", "tools": tools}
    return NO_ENVIRONMENT | {
        "model": launch.model,
        "baseInstructions": launch.system or "\n",
        "developerInstructions": _ONLY_OURS,
        "dynamicTools": [namespace] if tools else [],
        "config": config,
        "sandbox": "read-only",
        "approvalPolicy": "never",
        "ephemeral": True,
        "experimentalRawEvents": True,  # for the usage of each model call
    }


def turn_params(launch: BackendLaunch) -> Json:
    effort = _EFFORT.get(launch.thinking, launch.thinking)
    return NO_ENVIRONMENT | {"effort": effort, "summary": "none" if launch.thinking == "off" else "auto"}


def response_items(message: Message) -> list[Json]:
    if isinstance(message, ToolResult):
        return [{"type": "function_call_output", "call_id": _id(message.call_id), "output": _parts(message.content)}]
    if not isinstance(message, AssistantMessage):
        return [user_item(message.content)]
    text = text_of(tuple(part for part in message.content if isinstance(part, Text)))
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    calls = [
        {
            "type": "function_call",
            "call_id": _id(call.id),
            "namespace": SERVER,
            "name": re.sub(r"[^a-zA-Z0-9_-]", "_", call.name),
            "arguments": dumps(call.arguments),
        }
        for call in message.calls
    ]
    return [said, *calls] if text.strip() else calls


def user_item(content: Content) -> Json:
    return {"type": "message", "role": "user", "content": _parts(content)}


def tool_answer(result: ToolResult) -> Json:
    items = [
        {"type": "inputText", "text": part.text}
        if isinstance(part, Text)
        else {"type": "inputImage", "imageUrl": _url(part)}
        for part in defused(result.content)
    ]
    return {"contentItems": items, "success": not result.is_error}


def _parts(content: Content) -> list[Json]:
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": _url(part)}
        for part in content or (Text("(empty)"),)
    ]


def _url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def _id(call_id: str) -> str:
    """Another provider's ids can be longer than OpenAI allows."""
    return f"call_{short_hash(call_id, 24)}"
