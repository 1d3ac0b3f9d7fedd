"""The tools that a model can be sent. One that its provider refuses is left out alone."""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from cachetools import LRUCache

from madang.core.events import Emit, Notice, Retrying
from madang.core.messages import AssistantMessage
from madang.core.models import ModelError, ModelRequest, ToolSpec
from madang.models.profiles import SchemaSubset
from madang.models.schemas import within_subset
from madang.models.wire import Call

log = logging.getLogger(__name__)
_MAX_REMEMBERED = 512
_ABOUT_SCHEMA = re.compile(r"schema|parameters|function_?declarations", re.I)
_ABOUT_A_CALL = re.compile(r"tool[_ ](?:call|use)|messages[.\[]\d", re.I)  # which the model wrote badly
_POSITIONS = (r"function_?[dD]eclarations\[(\d{1,4})", r"\btools[.\[](\d{1,4})")  # Google's are all in tools[0]
_NAME = re.compile(r"(?:function|tool):? \\?['\"`]([\w-]+)|\b([\w-]+__[\w-]+)", re.I)

_Send = Callable[[Call, ModelRequest], Awaitable[AssistantMessage]]


class SendableTools:
    """Fits tools to a model, and remembers those that it refused until their description or schema changes."""

    def __init__(self) -> None:
        self._fitted: LRUCache[tuple[SchemaSubset, str], ToolSpec] = LRUCache(_MAX_REMEMBERED)
        self._refused: LRUCache[tuple[str, str], str] = LRUCache(_MAX_REMEMBERED)

    async def health(self) -> list[str]:
        return list(self._refused.values())

    async def send(self, send: _Send, emit: Emit, call: Call, request: ModelRequest) -> AssistantMessage:
        """Makes the request, and makes it again without the tools that a refusal names."""
        model = str(call.model)
        fitted = (self._within(call.profile.schema, tool) for tool in request.tools)
        tools = [tool for tool in fitted if (model, tool.text) not in self._refused]
        refused: list[tuple[ToolSpec, ModelError]] = []
        while True:
            try:
                reply = await send(call, replace(request, tools=tools))
                break
            except ModelError as error:
                if not (named := _named_by(error, tools)):
                    raise
                emit(Retrying(model, str(error)))
                refused += [(tool, error) for tool in named]
                tools = [tool for tool in tools if tool not in named]
        for tool, reason in refused:
            text = f"The tool {tool.name} is left out for {model}, which does not take its schema."
            self._refused[model, tool.text] = f"{text} {reason}"
            log.warning("%s %s", text, reason)
            emit(Notice(text, for_owner=True))
        return reply

    def _within(self, subset: SchemaSubset, tool: ToolSpec) -> ToolSpec:
        if (key := (subset, tool.text)) not in self._fitted:
            self._fitted[key] = replace(tool, parameters=within_subset(tool.parameters, subset))
        return self._fitted[key]


def _named_by(error: ModelError, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
    said = error.detail
    if error.kind != "request" or not _ABOUT_SCHEMA.search(said) or _ABOUT_A_CALL.search(said):
        return []
    names = {quoted or prefixed for quoted, prefixed in _NAME.findall(said)}
    positions = next((found for pattern in _POSITIONS if (found := re.findall(pattern, said))), [])
    by_name = [tool for tool in tools if tool.name in names]
    return by_name or [tool for position, tool in enumerate(tools) if str(position) in positions]
