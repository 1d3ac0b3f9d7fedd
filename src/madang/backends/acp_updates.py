"""What an ACP agent reports during a turn, in our terms."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from acp.schema import ToolKind

from madang.backends import claude_code
from madang.backends.bridge import SERVER, new_call_id
from madang.backends.exchange import Exchange
from madang.core.codec import Json, dumps
from madang.core.messages import Text, ToolCall

_OURS = re.compile(rf"(mcp__|mcp\.|Tool: )?{SERVER}(__|[./_])\w+")
_FILE_TOOLS = {"read": "read", "search": "read", "edit": "write", "delete": "write", "move": "write"}


def _are_places(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(it, dict) and isinstance(it.get("path"), str) for it in value)


# What a call is judged by. The SDK drops a wrong value without a word, and what is left would pass for the whole.
_SOUND: dict[str, Callable[[Any], bool]] = {
    "kind": lambda value: isinstance(value, str),
    "title": lambda value: isinstance(value, str),
    "locations": _are_places,
    "_meta": lambda value: isinstance(value, dict),
}


class AcpUpdates:
    """Translates an ACP agent's session updates into transcript entries and events."""

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self._calls: dict[str, Json] = {}  # a call is described piece by piece
        self._recorded: set[str] = set()
        self._unsound: set[tuple[str, str]] = set()  # a call's id and a field, until a later piece replaces that

    def inspect(self, message: Json) -> None:
        """Looks at a message as it was sent."""
        match message.get("params"):
            case {"toolCall": {"toolCallId": str(id)} as call} | {"update": {"toolCallId": str(id)} as call}:
                for field, is_sound in _SOUND.items():
                    if call.get(field) is not None:
                        (self._unsound.discard if is_sound(call[field]) else self._unsound.add)((id, field))
                if isinstance(call.get("kind"), str) and call["kind"] not in get_args(ToolKind):
                    call["kind"] = "other"  # a newer kind; dropped, it would leave an earlier one standing

    def flaw_in(self, id: str) -> str | None:
        """Why a call cannot be judged."""
        if id not in self._calls:
            return "it has no toolCallId"
        return next((f"its {field} could not be read" for field in _SOUND if (id, field) in self._unsound), None)

    def note(self, update: Json) -> None:
        if id := update.get("toolCallId"):
            known = self._calls.setdefault(id, {})
            known |= {**update, "_meta": known.get("_meta", {}) | update.get("_meta", {})}

    def to_check(self, id: str) -> list[ToolCall]:
        """The calls of ours whose rights a permission request needs."""
        self._recorded.add(id)
        return _translate(self._calls[id], self._cwd)

    async def read(self, update: Json, exchange: Exchange) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                exchange.show(text)
                exchange.said += text
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(text)}}:
                exchange.show(text, thinking=True)
            case {"toolCallId": str(id), "status": "completed" | "failed" as status}:
                described = self._calls.get(id, update)
                if id not in self._recorded and (calls := _translate(described, self._cwd)):
                    self._recorded.add(id)
                    await exchange.witness(id, calls[0])
                await exchange.own_result(id, (Text(_output(described)),), is_error=status == "failed")
            case {"sessionUpdate": "tool_call"}:
                exchange.end_narration()


def _translate(call: Json, cwd: Path) -> list[ToolCall]:
    arguments: Json = call["rawInput"] if isinstance(call.get("rawInput"), dict) else {}
    match call:  # the SDK does not check what `_meta` holds
        case {"_meta": {"claudeCode": {"toolName": str(name)}}}:
            pass
        case _:
            name = ""
    kind = call.get("kind", "other")
    title = call.get("title", "")
    if kind == "other" and _OURS.fullmatch(name or title):
        return []  # gated and recorded when it reaches our endpoint
    if name in claude_code.OWN_TOOLS:
        return [claude_code.as_our_call(name, arguments)]
    diffs = [part for part in call.get("content", []) if part.get("type") == "diff"]
    changed = {cwd / diff["path"] for diff in diffs}
    paths = [path for place in call.get("locations", []) if (path := cwd / place["path"]) not in changed]
    if kind in _FILE_TOOLS and (paths or diffs):
        changes = [_change(diff, cwd, is_edit=kind == "edit" and "content" not in arguments) for diff in diffs]
        return [*changes, *(ToolCall(new_call_id(), _FILE_TOOLS[kind], {"path": str(path)}) for path in paths)]
    command = arguments.get("command") if kind == "execute" else None
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        command = shlex.join(command)
    # What cannot be judged by a path counts as a command that no allowlist knows, so the owner is asked.
    described = shlex.join([f"agent-tool:{kind}", title, *([dumps(arguments)] if arguments else [])])
    return [ToolCall(new_call_id(), "exec", {"command": command if isinstance(command, str) else described})]


def _change(diff: Json, cwd: Path, *, is_edit: bool) -> ToolCall:
    path = str(cwd / diff["path"])
    old = diff.get("oldText")
    new = diff["newText"]
    if old and is_edit:
        return ToolCall(new_call_id(), "edit", {"path": path, "oldText": old, "newText": new})
    return ToolCall(new_call_id(), "write", {"path": path, "content": new})


def _output(call: Json) -> str:
    texts = [part.get("content", {}).get("text", "") for part in call.get("content", [])]
    return "\n".join(filter(None, texts)) or dumps(call.get("rawOutput", "Done."))
