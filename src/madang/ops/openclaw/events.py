"""OpenClaw's transcript events as Madang's entries."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from madang.config.keys import table_at
from madang.core.codec import Json
from madang.core.messages import (
    AssistantMessage,
    Content,
    Entry,
    Image,
    StopReason,
    Summary,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)

_STOPS: dict[str, StopReason] = {"toolUse": "tool_use", "length": "length", "aborted": "aborted", "error": "aborted"}


@dataclass(slots=True)
class ImportedConversation:
    """What lies between two resets."""

    entries: list[tuple[Entry, float]] = field(default_factory=list)
    window_start: int = 0  # the first entry that a model is still shown


def conversations(events: Iterable[Json], *, in_room: bool, fallback_time: float) -> list[ImportedConversation]:
    """The last is the live one, and is empty just after a reset."""
    found = [ImportedConversation()]
    moment = fallback_time
    positions: dict[str, int] = {}
    for event in _active_branch(events):
        current = found[-1]
        moment = _time(event) or moment
        kept_from = positions.get(event.get("firstKeptEntryId", ""), len(current.entries))
        kept = [item for item in current.entries[kept_from:] if not isinstance(item[0], Summary)]
        positions[event.get("id", "-")] = len(current.entries)
        if event.get("type") == "reset":
            found.append(ImportedConversation(kept))
            positions.clear()
        elif event.get("type") == "compaction":
            current.window_start = kept_from
            current.entries.append((Summary(str(event.get("summary", "")), len(kept)), moment))
        elif entry := _entry(event, in_room):
            current.entries.append((entry, moment))
    return found


def _active_branch(events: Iterable[Json]) -> list[Json]:
    """Events form a tree, as an edit or a rewind leaves a branch behind. The oldest files are a plain list."""
    nodes: dict[str, tuple[Json, str | None]] = {}
    leaf: str | None = None
    for number, event in enumerate(events):
        if event.get("type") == "session":
            continue
        id = str(event.get("id") or f"line {number}")
        parent = event.get("parentId", leaf)
        if event.get("type") == "leaf":
            nodes[id] = event, event.get("targetId")
        else:
            nodes[id] = event, parent if parent is None or parent in nodes else leaf  # a damaged line leaves a gap
        if event.get("type") == "leaf" or event.get("appendMode") != "side":
            leaf = id
    branch = []
    while leaf in nodes:
        event, leaf = nodes.pop(str(leaf))
        branch.append(event)
    return branch[::-1]


def _time(event: Json) -> float | None:
    value = event.get("timestamp")
    if isinstance(value, int | float):
        return value / 1000
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _entry(event: Json, in_room: bool) -> Entry | None:
    if event.get("type") == "branch_summary":
        return UserMessage((Text(str(event.get("summary", ""))),), "This summarises a branch that was left.")
    if event.get("type") == "custom_message" and "runtime-context" not in str(event.get("customType")):
        content = _content(event.get("content"))
        return UserMessage(content, "OpenClaw added this message.") if content else None
    message = table_at(event, "message")
    if message.get("excludeFromContext"):
        return None
    match message.get("role"):
        case "user" if content := _content(message.get("content")):
            facts = table_at(message, "__openclaw")
            sender = in_room and (facts.get("senderName") or facts.get("senderId"))
            return UserMessage(content, f"From: {' '.join(str(sender).split())[:80]}" if sender else "")
        case "assistant":
            return _reply(message)
        case "toolResult":
            content = _content(message.get("content")) or (Text("(no output)"),)
            name = str(message.get("toolName", ""))
            return ToolResult(str(message.get("toolCallId")), name, content, bool(message.get("isError")))
    return None


def _blocks(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block for block in content or () if isinstance(block, dict)]


def _content(content: Any) -> Content:
    parts: list[Text | Image] = []
    for block in _blocks(content):
        if block.get("type") == "image" and block.get("data"):
            parts.append(Image(str(block.get("mimeType", "image/png")), str(block["data"])))
        elif block.get("type") != "text":
            parts.append(Text(f"[An attachment ({block.get('type')}) was not imported.]"))
        elif str(block.get("text") or "").strip():
            parts.append(Text(str(block["text"])))
    return tuple(parts)


def _reply(message: Json) -> AssistantMessage | None:
    """Thinking is left behind: its signature holds only for the request that it came with."""
    blocks: list[Text | ToolCall] = []
    for block in _blocks(message.get("content")):
        if block.get("type") == "text" and block.get("text"):
            blocks.append(Text(str(block["text"])))
        elif block.get("type") == "toolCall" and block.get("id") and block.get("name"):
            blocks.append(ToolCall(str(block["id"]), str(block["name"]), table_at(block, "arguments")))
    used = table_at(message, "usage")
    usage = Usage(*(int(used.get(key) or 0) for key in ("input", "output", "cacheRead", "cacheWrite")))
    model = "/".join(str(message[key]) for key in ("provider", "model") if message.get(key))
    stop = _STOPS.get(message.get("stopReason", ""), "end")
    return AssistantMessage(tuple(blocks), model, stop, usage) if blocks else None
