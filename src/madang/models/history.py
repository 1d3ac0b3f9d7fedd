"""Makes a history fit for any model API, whichever models wrote it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from madang.core.codec import short_hash
from madang.core.messages import (
    AssistantMessage,
    Block,
    Content,
    Image,
    Message,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)

VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_STILL_TYPES = ("image/jpeg", "image/png", "image/webp")
_IMAGE_TYPES = (*_STILL_TYPES, "image/gif")
UNSEEN_IMAGE = Text("[An image was here. It could not be shown to this model.]")


def tool_name(name: str) -> str:
    return _NOT_IN_NAME.sub("_", name.strip())[:128] or "unnamed"


def portable(messages: Sequence[Message], model: str, quirks: frozenset[str]) -> list[Message]:
    """Nothing is empty, call ids are valid and distinct, and each call is followed by its one result.

    Thinking and opaque blocks go back only to the model that wrote them. The result depends on nothing that comes
    later, so a provider's cache of the prefix stays valid.
    """
    fitter = _Fitter(model, quirks)
    fitted = fitter.fit(messages)
    if not fitted or not isinstance(fitted[0], UserMessage):
        fitted.insert(0, UserMessage((Text("(The conversation begins.)"),)))
    if isinstance(fitted[-1], AssistantMessage):
        fitted.append(UserMessage((Text("(Continue.)"),)))
    return fitted


class _Fitter:
    def __init__(self, model: str, quirks: frozenset[str]) -> None:
        self.messages: list[Message] = []
        self._model = None if "no_replay" in quirks else model
        self._image_types = () if "no_images" in quirks else _STILL_TYPES if "no_gif" in quirks else _IMAGE_TYPES
        self._valid_id = _SHORT_ID if "short_ids" in quirks else VALID_ID
        self._ids: set[str] = set()
        self._open: list[tuple[str, ToolCall]] = []  # the stored id, and the call as it is sent
        self._waiting: list[Message] = []  # what the user said between a call and its result

    def fit(self, messages: Sequence[Message]) -> list[Message]:
        for message in messages:
            content = message.content
            plain = len(content) == 1 and type(content[0]) is Text and content[0].text.strip()
            if plain and not self._open and not self._waiting and type(message) is not ToolResult:
                self.messages.append(message)  # most of any history
            else:
                self.add(message)
        self.close_calls()
        return self.messages

    def add(self, message: Message) -> None:
        if isinstance(message, UserMessage):
            content = self._content(message.content, "(empty message)")
            fitted = message if content is message.content else UserMessage(content)
            (self._waiting if self._open else self.messages).append(fitted)
        elif isinstance(message, AssistantMessage):
            self.close_calls()
            self.messages.append(self._reply(message))
        else:
            self._result(message)

    def close_calls(self) -> None:
        for _, call in self._open:
            self.messages.append(ToolResult.failure(call, "The call was interrupted. Its outcome is unknown."))
        self.messages += self._waiting
        self._open = []
        self._waiting = []

    def _content(self, content: Content, if_empty: str) -> Content:
        if len(content) == 1 and isinstance(content[0], Text) and content[0].text.strip():
            return content
        kept = tuple(
            UNSEEN_IMAGE if isinstance(part, Image) and part.media_type not in self._image_types else part
            for part in content
            if (part.data if isinstance(part, Image) else part.text.strip())
        )
        return kept or (Text(if_empty),)

    def _reply(self, message: AssistantMessage) -> AssistantMessage:
        blocks: list[Block] = []
        said = False
        for block in message.content:
            if isinstance(block, Text):
                if block.text.strip():
                    blocks.append(block)
                    said = True
            elif isinstance(block, ToolCall):
                blocks.append(self._call(block))
                said = True
            elif message.model == self._model:
                blocks.append(block)
        content = tuple(blocks) if said else (Text("(no reply)"),)
        return message if content == message.content else AssistantMessage(content, message.model)

    def _call(self, call: ToolCall) -> ToolCall:
        call_id = call.id
        name = tool_name(call.name)
        while call_id in self._ids or not self._valid_id.fullmatch(call_id):
            call_id = short_hash(f"{call_id!a}{len(self._ids)}", 9)
        self._ids.add(call_id)
        sent = call if (call_id, name) == (call.id, call.name) else replace(call, id=call_id, name=name)
        self._open.append((call.id, sent))
        return sent

    def _result(self, result: ToolResult) -> None:
        for index, (stored_id, call) in enumerate(self._open):
            if stored_id == result.call_id:
                del self._open[index]
                content = self._content(result.content, "(no output)")
                if content is not result.content or call.id != stored_id or call.name != result.name:
                    result = ToolResult(call.id, call.name, content, result.is_error)
                self.messages.append(result)
                return
        self.add(UserMessage((Text(f"[The result of an earlier call to {result.name}]"), *result.content)))
