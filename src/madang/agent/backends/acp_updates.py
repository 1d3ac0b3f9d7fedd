"""What an ACP agent reports during a turn, in our terms."""

import re
import shlex

from madang.agent.backends import claude_code
from madang.agent.backends.bridge import SERVER, new_call_id
from madang.agent.backends.exchange import Exchange
from madang.core.codec import Json, dumps
from madang.core.messages import Text, ToolCall

_OURS = re.compile(rf"(mcp__|mcp\.|Tool: )?{SERVER}(__|[./_])\w+")
_FILE_TOOLS = {"read": "read", "search": "read", "edit": "write", "delete": "write", "move": "write"}


class Updates:
    def __init__(self) -> None:
        self._calls: dict[str, Json] = {}  # a call is described piece by piece
        self._recorded: set[str] = set()

    def note(self, update: Json) -> None:
        if id := update.get("toolCallId"):
            known = self._calls.setdefault(id, {})
            known |= {**update, "_meta": known.get("_meta", {}) | update.get("_meta", {})}

    def to_check(self, id: str) -> list[ToolCall]:
        """The calls of ours whose rights a permission request needs."""
        self._recorded.add(id)
        return _translate(self._calls[id])

    async def read(self, update: Json, exchange: Exchange) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                exchange.show(text)
                exchange.say(text)
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(text)}}:
                exchange.show(text, thinking=True)
            case {"toolCallId": str(id), "status": "completed" | "failed" as status}:
                described = self._calls.get(id, update)
                if id not in self._recorded and (calls := _translate(described)):
                    self._recorded.add(id)
                    await exchange.witness(id, calls[0])
                await exchange.own_result(id, (Text(_output(described)),), is_error=status == "failed")
            case {"sessionUpdate": "tool_call"}:
                exchange.end_narration()


def _translate(call: Json) -> list[ToolCall]:
    arguments: Json = call["rawInput"] if isinstance(call.get("rawInput"), dict) else {}
    match call:  # the SDK does not check what `_meta` holds
        case {"_meta": {"claudeCode": {"toolName": str(name)}}}:
            pass
        case _:
            name = ""
    kind, title = call.get("kind", "other"), call.get("title", "")
    if kind == "other" and _OURS.fullmatch(name or title):
        return []  # gated and recorded when it reaches our endpoint
    if name in claude_code.OWN_TOOLS:
        return [claude_code.as_our_call(name, arguments)]
    paths = [place["path"] for place in call.get("locations", [])]
    if kind in _FILE_TOOLS and paths:
        return [ToolCall(new_call_id(), _FILE_TOOLS[kind], {"path": path}) for path in paths]
    command = arguments.get("command") if kind == "execute" else None
    if isinstance(command, list):
        command = shlex.join(map(str, command))
    # What cannot be judged by a path counts as a command that no allowlist knows, so the owner is asked.
    described = shlex.join([f"agent-tool:{kind}", title, *([dumps(arguments)] if arguments else [])])
    return [ToolCall(new_call_id(), "exec", {"command": command if isinstance(command, str) else described})]


def _output(call: Json) -> str:
    texts = [part.get("content", {}).get("text", "") for part in call.get("content", [])]
    return "\n".join(filter(None, texts)) or dumps(call.get("rawOutput", "Done."))
