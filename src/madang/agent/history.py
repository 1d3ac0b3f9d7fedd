"""Stored entries become a model's messages here, and nowhere else."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from madang.core.envelope import defuse, defused
from madang.core.messages import (
    AssistantMessage,
    Entry,
    Image,
    Message,
    Summary,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)


def shown(entry: Entry) -> Entry:
    """The entry as a model sees it, with the gateway's words in a block that no other text can imitate."""
    match entry:
        case UserMessage(content, preamble):
            parts = defused(content)
            if not preamble:
                return UserMessage(parts, trigger=entry.trigger)
            block = f"<gateway>\n{defuse(preamble)}\n</gateway>"
            if parts and isinstance(first := parts[0], Text):
                return UserMessage((Text(f"{block}\n{first.text}"), *parts[1:]), trigger=entry.trigger)
            return UserMessage((Text(block), *parts), trigger=entry.trigger)
        case ToolResult():
            return replace(entry, content=defused(entry.content))
        case Summary(text):
            return shown(UserMessage((Text(text),), "What follows is a summary of the conversation so far."))
    return entry


class Paired:
    """Messages that any provider accepts: no empty reply, and each call followed by exactly one result."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._slots: dict[str, int] = {}

    def add(self, entry: Entry) -> None:
        messages = self.messages
        slots = self._slots
        entry = shown(entry)
        if isinstance(entry, UserMessage):
            messages.append(entry)
        elif isinstance(entry, ToolResult):
            if entry.call_id in slots:
                messages[slots.pop(entry.call_id)] = entry
        elif isinstance(entry, AssistantMessage) and _says_something(entry):
            messages.append(entry)
            for block in entry.content:
                if isinstance(block, ToolCall):
                    slots[block.id] = len(messages)
                    messages.append(ToolResult.failure(block, "No result was recorded for this call."))


def _says_something(message: AssistantMessage) -> bool:
    for block in message.content:
        if isinstance(block, ToolCall) or (isinstance(block, Text) and block.text and not block.text.isspace()):
            return True
    return False


def to_messages(entries: Iterable[Entry]) -> list[Message]:
    paired = Paired()
    for entry in entries:
        paired.add(entry)
    return paired.messages


def simplified(messages: Sequence[Message]) -> list[Message]:
    """The same conversation without what providers most often refuse: images, thinking and unknown blocks."""
    omitted = Text("[An image was left out here, because the model refused the request with it.]")
    return [
        replace(message, content=tuple(b for b in message.content if isinstance(b, Text | ToolCall)))
        if isinstance(message, AssistantMessage)
        else replace(message, content=tuple(omitted if isinstance(p, Image) else p for p in message.content))
        for message in messages
    ]
