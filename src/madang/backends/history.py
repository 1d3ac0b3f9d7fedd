"""Our transcript, as a backend that has lost or never had it needs to be told."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from madang.core.codec import dumps
from madang.core.envelope import defuse
from madang.core.messages import AssistantMessage, Content, Image, Message, Text, ToolResult, UserMessage, text_of

GO_ON = (
    "Carry on from the last tool result above. Do not repeat a call that already has a result. "
    "A call that is not shown above was not run: make it now if it is still needed."
)


@dataclass(frozen=True, slots=True)
class Briefing:
    """`past` is what the conversation has yet to learn; `new` is what it is to answer, empty in mid-turn."""

    past: Sequence[Message]
    new: Content

    @classmethod
    def of(cls, messages: Sequence[Message], *, known: bool) -> "Briefing":
        cut = len(messages)
        while cut and isinstance(messages[cut - 1], UserMessage):
            cut -= 1
        return cls(() if known else messages[:cut], joined(m for m in messages[cut:] if isinstance(m, UserMessage)))

    def as_one_message(self, system: str = "", *, tool_prefix: str = "") -> Content:
        """For programs that can only be sent a user's message."""
        parts: list[Text | Image] = [Text(f"<instructions>\n{system}\n</instructions>")] if system else []
        if self.past:
            # One JSON object a line, so that nobody's text can pose as another speaker's.
            lines = "\n".join(_line(message) for message in self.past)
            told = f"The conversation so far, in which you are the assistant:\n<history>\n{lines}\n</history>"
            if tool_prefix and any(isinstance(message, ToolResult) for message in self.past):
                told += f"\nTo call a tool that is named there, put {tool_prefix} before its name."
            parts.append(Text(told))
            parts += [p for m in self.past if isinstance(m, UserMessage) for p in m.content if isinstance(p, Image)]
        return (*parts, *(self.new or (Text(GO_ON),)))


def joined(messages: Iterable[UserMessage]) -> Content:
    return tuple(part for message in messages for part in message.content)


def _line(message: Message) -> str:
    line = dumps(_plain(message))
    # Here the assistant's words are part of a user's message, where a tag that it repeated would count.
    return (defuse(line) if isinstance(message, AssistantMessage) else line).replace("</", "<\\/")


def _plain(message: Message) -> dict[str, object]:
    text = text_of(message.content)
    if isinstance(message, ToolResult):
        return {"tool": message.name, "error" if message.is_error else "result": text}
    if isinstance(message, AssistantMessage):
        calls = [{"tool": call.name, "arguments": call.arguments} for call in message.calls]
        return {"assistant": text, "calls": calls} if calls else {"assistant": text}
    return {"user": text}
