"""The OpenAI-compatible endpoint, where a `model` is an agent."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from aiohttp import web

from madang.config.snapshot import Config
from madang.core.codec import Json, dumps
from madang.core.delivery import may_become_silent, not_yet_shown
from madang.core.errors import NotFoundError
from madang.core.events import Event, Finished, Retrying, Started, TextDelta, ToolFinished, ToolStarted, Update
from madang.core.messages import Usage
from madang.runtime.services import Services
from madang.store.later import LaterReplies
from madang.web.control import with_pauses
from madang.web.file_parts import expand_files, with_files
from madang.web.openai_request import THROWAWAY, ChatRequest, agent_named, to_input
from madang.web.server import error_json, read_body, refuse, reply

# Failures that the gateway itself answers, as it would in a chat.
_ANSWERED = ("setup", "command")
_STATUSES = {"rate_limit": 429, "budget": 429, "overflow": 400, "request": 400, "timeout": 504, "bug": 500}


async def _config_if_enabled(services: Services) -> Config:
    await services.config.refresh()
    if not services.config.current.gateway.http.endpoints.chat_completions.enabled:
        raise NotFoundError("This endpoint is off. Set gateway.http.endpoints.chatCompletions.enabled to true.")
    return services.config.current


async def list_models(services: Services, _: web.Request) -> web.Response:
    config = await _config_if_enabled(services)
    names = ["madang"] * bool(config.default_agent_id) + [f"madang/{agent}" for agent in config.agent_ids]
    return reply({"object": "list", "data": [_model(name) for name in names]})


async def get_model(services: Services, request: web.Request) -> web.Response:
    agent_named(request.match_info["id"], await _config_if_enabled(services))
    return reply(_model(request.match_info["id"]))


@dataclass(slots=True)
class _Meanwhile:
    """Replies that came since the caller's last request. This protocol can only carry them ahead of an answer."""

    replies: LaterReplies
    may_be_any: bool = True

    async def follow(self, event: Event) -> None:
        """A session runs one turn at a time, so look as this one starts, and its answer need not wait."""
        if isinstance(event.update, Started):
            self.may_be_any = bool(await self.replies.unseen(event.session))

    async def take(self, event: Event) -> str:
        texts = await self.replies.take(event.session) if self.may_be_any else []
        return "".join(f"{text}\n\n" for text in texts)


async def complete(services: Services, request: web.Request) -> web.StreamResponse:
    await _config_if_enabled(services)
    body = await read_body(request, ChatRequest)
    files = await expand_files(body)
    config = services.config.current
    input = await with_files(to_input(body, request.headers, config, services.models), files, config)
    later = _Meanwhile(LaterReplies(services.store))
    async with aclosing(services.runtime.follow(input)) as events:
        await anext(events)
        try:
            return await (_stream(request, body, events, later) if body.stream else _whole(body, events, later))
        except ConnectionError:
            # Nobody can ever read a throwaway session's answer. A lasting session keeps its own.
            if input.session.rest.startswith(THROWAWAY):
                await services.runtime.cancel(input.source_id)
            raise


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "madang"}


def _head(body: ChatRequest, run_id: str, kind: str) -> Json:
    return {"id": f"chatcmpl-{run_id}", "object": kind, "created": int(time.time()), "model": body.model}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "total_tokens": usage.total,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read},
    }


def _failure(end: Finished) -> int | None:
    if end.status in ("ok", "stopped") or end.error_kind in _ANSWERED:
        return None
    return _STATUSES.get(end.error_kind or "", 502)


def _answer(end: Finished) -> str:
    return "" if end.silent and end.status == "ok" else end.text


async def _whole(body: ChatRequest, events: AsyncIterator[Event], later: _Meanwhile) -> web.Response:
    while not isinstance(end := (event := await anext(events)).update, Finished):
        await later.follow(event)
    if status := _failure(end):
        response = refuse(status, end.text, end.error_kind)
        response.headers["x-should-retry"] = "false"  # the turn has run; a retry would add the message again
    else:
        text = await later.take(event) + _answer(end)
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        head = _head(body, event.run_id, "chat.completion")
        response = reply(head | {"choices": [choice], "usage": _usage(end.usage)})
    response.headers["x-madang-run-id"] = event.run_id
    return response


class _Pieces:
    """Turns a run's updates into text for a stream that cannot take anything back."""

    def __init__(self) -> None:
        self._step = ""  # what the current model call has written
        self._sent = 0
        self._gap = ""
        self._earlier: list[str] = []  # what the finished calls wrote

    def add(self, update: Update) -> str:
        match update:
            case TextDelta(text):
                self._step = (self._step + text).lstrip()
                return "" if not self._sent and self._may_be_left_out() else self._rest_of(self._step)
            case ToolStarted() | ToolFinished() | Retrying():
                if self._sent and isinstance(update, Retrying):
                    self._gap = "\n\n[Disregard that. The answer starts again:]\n\n"
                elif self._sent:
                    self._gap = "\n\n"
                    self._earlier.append(self._step)
                self._step = ""
                self._sent = 0
            case Finished() if not _failure(update):
                answer = _answer(update)
                sent = self._step[: self._sent].rstrip()
                if not (sent and answer.startswith(sent)):
                    answer = not_yet_shown(answer, self._earlier)
                if not answer.startswith(sent):
                    self._gap = "\n\n"
                    self._sent = 0
                return self._rest_of(answer)
        return ""

    def _may_be_left_out(self) -> bool:
        """Whether the current call could still turn out to be silence, or to repeat an earlier one."""
        return may_become_silent(self._step) or any(text.startswith(self._step.rstrip()) for text in self._earlier)

    def _rest_of(self, text: str) -> str:
        if not (piece := text[self._sent :]):
            return ""
        gap = self._gap
        self._gap = ""
        self._sent = len(text)
        return gap + piece


async def _stream(
    request: web.Request, body: ChatRequest, events: AsyncIterator[Event], later: _Meanwhile
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
    await response.prepare(request)
    pieces = _Pieces()
    role = {"role": "assistant"}

    async def send(data: Json) -> None:
        await response.write(f"data: {dumps(data)}\n\n".encode())

    async with aclosing(with_pauses(events)) as paced:
        async for event in paced:
            if event is None:
                await response.write(b": working\n\n")
                continue
            await later.follow(event)
            head = _head(body, event.run_id, "chat.completion.chunk")
            end = event.update
            text = pieces.add(end)
            if role and (text or (isinstance(end, Finished) and not _failure(end))):
                text = await later.take(event) + text
            if text:
                await send(head | {"choices": [{"index": 0, "delta": role | {"content": text}, "finish_reason": None}]})
                role = {}
            if isinstance(end, Finished) and (status := _failure(end)):
                await send(error_json(status, end.text, end.error_kind))
            elif isinstance(end, Finished):
                await send(head | {"choices": [{"index": 0, "delta": role, "finish_reason": "stop"}]})
                if body.stream_options and body.stream_options.include_usage:
                    await send(head | {"choices": [], "usage": _usage(end.usage)})
    await response.write(b"data: [DONE]\n\n")
    return response
