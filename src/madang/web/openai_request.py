"""Reads an OpenAI chat-completions request as an input for an agent."""

import re
import uuid
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, Field

from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.errors import MadangError, NotFoundError
from madang.core.identity import OWNER_AUDIENCE, Authority, Route, SessionKey
from madang.core.messages import AssistantMessage, Content, Image, Message, Text, UserMessage, text_of
from madang.core.models import Models, ThinkingLevel
from madang.core.runs import Input, RunOptions
from madang.delivery.destinations import in_session
from madang.runtime.routing import route_direct
from madang.web.control import MAX_IMAGES, MAX_TEXT_CHARS
from madang.web.server import WithUploads

THROWAWAY = "openai:"
_MODEL = re.compile(r"(?:madang|openclaw)(?:[/:](.+))?|agent:(.+)", re.IGNORECASE)
_DATA_URL = re.compile(r"data:[^,]*;base64,(.*)", re.DOTALL)
_RESERVED = ("subagent:", "cron:", "acp:")


class ImageUrl(BaseModel):
    """A picture in a request."""

    url: str


class ContentPart(BaseModel):
    """One part of a message's content."""

    type: Literal["text", "image_url", "file", "refusal"]
    text: str = ""
    image_url: ImageUrl | None = None
    file: dict[str, str | None] | None = None  # turned into text and pictures by file_parts.py


class ChatMessage(BaseModel):
    """One message of a request."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[ContentPart] | str | None = None


class StreamOptions(BaseModel):
    """A request's `stream_options`."""

    include_usage: bool = False


class ChatRequest(WithUploads):
    """A chat-completions request."""

    model: str = "madang"
    messages: list[ChatMessage] = Field(min_length=1, max_length=10_000)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    user: str | None = None
    n: Literal[1] | None = None
    reasoning_effort: ThinkingLevel | Literal["none"] | None = None
    tool_choice: Json | str | None = None


def to_input(body: ChatRequest, headers: Mapping[str, str], config: Config, models: Models) -> Input:
    if body.tool_choice not in (None, "auto", "none"):
        raise MadangError("An agent uses its own tools, and cannot call the caller's. Leave `tool_choice` out.")
    spoken = [message for message in body.messages if message.role in ("user", "assistant")]
    asked_from = max((i + 1 for i, message in enumerate(spoken) if message.role == "assistant"), default=0)
    route = _route(body, headers, config, brings_history=asked_from > 0)
    content = tuple(part for message in spoken[asked_from:] for part in _content(message))
    if not content:
        raise MadangError("`messages` must end with a user message that is not empty.")
    if len(text_of(content)) > MAX_TEXT_CHARS or sum(isinstance(part, Image) for part in content) > MAX_IMAGES:
        raise MadangError(f"A message may have {MAX_TEXT_CHARS:,} characters and {MAX_IMAGES} images. Send less.")
    model = _header(headers, "model")
    key = headers.get("Idempotency-Key", "")[:200]
    system = [text_of(_content(message)) for message in body.messages if message.role in ("system", "developer")]
    throwaway = route.session.rest.startswith(THROWAWAY)
    return Input(
        f"openai:{route.session.agent}:{body.user or ''}:{key}" if key else f"openai:{uuid.uuid4().hex}",
        route,
        content,
        Authority("api", owner=True, audience=OWNER_AUDIENCE, attended=False),
        directive="\n\n".join(system),
        options=RunOptions(
            model=str(models.resolve(route.session.agent, model)) if model else None,
            thinking="off" if body.reasoning_effort == "none" else body.reasoning_effort,
        ),
        # A named session has its own history, which a caller's copy must not bring back after /new.
        history=_history(spoken[:asked_from]) if throwaway else (),
        report_to=in_session(SessionKey(route.session.agent, "main")).destination if throwaway else None,
    )


def _header(headers: Mapping[str, str], name: str) -> str | None:
    return headers.get(f"x-madang-{name}") or headers.get(f"x-openclaw-{name}")


def agent_named(model: str, config: Config) -> str | None:
    """The agent in a `model` field, or None for the default one."""
    if not (match := _MODEL.fullmatch(model.strip())):
        raise NotFoundError(f"`model` names an agent: use madang or madang/<agent>, not {model!r}. See /v1/models.")
    name = match[1] or match[2]
    return None if name is None or (name == "default" and name not in config.agent_ids) else config.agent(name).id


def _route(body: ChatRequest, headers: Mapping[str, str], config: Config, *, brings_history: bool) -> Route:
    agent = agent_named(body.model, config)
    by_header = _header(headers, "agent-id")
    if by_header and agent and config.agent(by_header).id != agent:
        raise MadangError(f"`model` names the agent {agent!r}, but the agent-id header names {by_header!r}. Give one.")
    agent = agent or by_header
    # Chat programs send one `user` for all of an account's conversations, each with its own history.
    own_name = f"openai-user:{body.user}" if body.user and not brings_history else f"{THROWAWAY}{uuid.uuid4().hex}"
    name = _header(headers, "session-key") or own_name
    route = route_direct(config, agent, name, matched_by="explicit" if agent else "default")
    if route.session.rest.startswith(_RESERVED):
        raise MadangError(f"Sessions that start with {', '.join(_RESERVED)} are the gateway's own. Choose another key.")
    return route


def _history(messages: list[ChatMessage]) -> tuple[Message, ...]:
    return tuple(
        UserMessage(content) if message.role == "user" else AssistantMessage((Text(text_of(content)),))
        for message in messages
        if (content := _content(message))
    )


def _content(message: ChatMessage) -> Content:
    if isinstance(message.content, str):
        return (Text(message.content),) if message.content.strip() else ()
    return tuple(
        _image(part.image_url.url) if part.image_url else Text(part.text)
        for part in message.content or ()
        if part.image_url or part.text.strip()
    )


def _image(url: str) -> Image:
    if not (match := _DATA_URL.fullmatch(url)):
        raise MadangError("Images are not fetched from URLs. Send each as a data: URL in base64.")
    return Image("", match[1])  # its type is read from its data when it is stored
