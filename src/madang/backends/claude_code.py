"""What Claude Code needs whether we start it ourselves or its ACP adapter does: settings, tool names, blocks."""

import re

from madang.backends.bridge import SERVER, new_call_id
from madang.backends.driver import BackendLaunch
from madang.core.codec import Json
from madang.core.messages import AssistantMessage, Content, Image, Message, Text, ToolCall, ToolResult
from madang.core.models import ThinkingLevel

OUR_TOOLS = f"mcp__{SERVER}"
# Its own tools that our policy can judge, each with our name for it and for its parameters. Glob, Grep and WebFetch
# are left out: they reach files and addresses that no single argument names.
OWN_TOOLS = {
    "Bash": ("exec", {"command": "command"}),
    "Read": ("read", {"file_path": "path"}),
    "Write": ("write", {"file_path": "path", "content": "content"}),
    "Edit": ("edit", {"file_path": "path", "old_string": "oldText", "new_string": "newText"}),
}
_ENVIRONMENT = {
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_MAX_RETRIES": "2",
    # Otherwise an approved `cd` would change what later approved commands mean.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
    "MAX_MCP_OUTPUT_TOKENS": "200000",  # our tools cut their own results
}
_EFFORT = {"minimal": "low", "ultra": "max"}


def additions(launch: BackendLaunch) -> dict[str, str]:
    """The variables to add to the launch's own."""
    wanted = _ENVIRONMENT | ({"MAX_THINKING_TOKENS": "0"} if launch.thinking == "off" else {})
    return {name: value for name, value in wanted.items() if name not in launch.settings.env}


def effort(level: ThinkingLevel) -> str | None:
    return None if level in ("off", "adaptive") else _EFFORT.get(level, level)


def own_tools(launch: BackendLaunch) -> list[str]:
    """None unless they are listed: their output reaches the model without passing our filters."""
    return [name for name in launch.settings.tools or () if launch.offers(OWN_TOOLS[name][0])]


def as_our_call(name: str, arguments: Json) -> ToolCall:
    if name not in OWN_TOOLS:
        return ToolCall(new_call_id(), name, arguments)
    ours, names = OWN_TOOLS[name]
    return ToolCall(new_call_id(), ours, {names[key]: value for key, value in arguments.items() if key in names})


def blocks(content: Content) -> list[Json]:
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.data}}
        for part in content
        if isinstance(part, Image) or part.text.strip()
    ] or [{"type": "text", "text": "(empty)"}]


def message_blocks(message: Message) -> list[Json]:
    if isinstance(message, ToolResult):
        result = {"content": blocks(message.content), "is_error": message.is_error}
        return [{"type": "tool_result", "tool_use_id": _safe(message.call_id), **result}]
    if not isinstance(message, AssistantMessage):
        return blocks(message.content)
    texts = tuple(part for part in message.content if isinstance(part, Text) and part.text.strip())
    calls = [
        {"type": "tool_use", "id": _safe(call.id), "name": f"{OUR_TOOLS}__{_safe(call.name)}", "input": call.arguments}
        for call in message.calls
    ]
    return [*blocks(texts), *calls] if texts or not calls else calls


def content_of(value: str | list[Json] | None) -> Content:
    if not isinstance(value, list):
        return (Text(value or ""),)
    return tuple(
        Image(part["source"]["media_type"], part["source"]["data"])
        if part.get("source", {}).get("type") == "base64"
        else Text(part.get("text", ""))
        for part in value
    )


def _safe(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)
