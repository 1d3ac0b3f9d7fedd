"""Whether a conversation has taken in text that neither its people nor the agent wrote."""

from collections.abc import Iterable

from madang.config.tool_inventory import inventory
from madang.core.identity import SessionKey
from madang.core.messages import Entry, ToolResult, UserMessage, text_of
from madang.core.outside import is_marked
from madang.memory.notes import OUTSIDE
from madang.store.history import History

_BACKEND_TOOLS = ("web_", "browser", "mcp_", "webfetch", "websearch")  # another program's own, which declare nothing
_ENTRIES_OF_A_RUN = 500


def holds_outside_content(entries: Iterable[Entry]) -> bool:
    return any(map(_from_outside, entries))


async def run_read_outside(history: History, session: SessionKey, run_id: str) -> bool:
    recent = await history.latest(session, _ENTRIES_OF_A_RUN)
    return holds_outside_content(item.entry for item in recent if item.run_id == run_id)


def _from_outside(entry: Entry) -> bool:
    if isinstance(entry, UserMessage):  # such as a hook's text, passed on to the main session
        return _marked(entry.preamble) or _marked(text_of(entry.content))
    if not isinstance(entry, ToolResult):
        return False
    return (_brings_outside_text(entry.name) and not entry.is_error) or _marked(text_of(entry.content))


def _brings_outside_text(name: str) -> bool:
    if tool := inventory().tools.get(name.lower()):
        return tool.effects is None or "brings_outside_text" in tool.effects
    return name.lower().startswith(_BACKEND_TOOLS) or "__" in name  # `server__tool` is how MCP tools are named


def _marked(text: str) -> bool:
    return is_marked(text) or OUTSIDE in text  # a marked note that is read back is still outside content
