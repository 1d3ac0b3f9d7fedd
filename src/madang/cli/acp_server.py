"""`madang acp`: an ACP agent whose every prompt is a message to a persona, sent through the gateway."""

import uuid
from contextlib import aclosing, suppress
from typing import Any, cast

import acp
from acp import schema
from pydantic import ValidationError

from madang import __version__
from madang.backends.acp_transport import AcpTransport
from madang.backends.process import LINE_LIMIT
from madang.cli.client import GatewayClient
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.delivery import not_yet_shown
from madang.core.errors import MadangError
from madang.core.events import Finished, Notice, Retrying, TextDelta, ThinkingDelta, ToolFinished, ToolStarted, Waiting
from madang.core.identity import SessionKey
from madang.core.messages import UserMessage, text_of
from madang.store import open_store
from madang.store.later import LaterReplies
from madang.system.tasks import Background

_INTERNAL_ERROR = -32603
_KINDS = {
    "exec": "execute",
    "read": "read",
    "write": "edit",
    "edit": "edit",
    "apply_patch": "edit",
    "web_fetch": "fetch",
}
_ANSWERS = {
    "once": ("Allow once", "allow_once"),
    "always": ("Always allow", "allow_always"),
    "deny": ("Deny", "reject_once"),
}


async def serve(config: Config, link: GatewayClient, agent: str, fixed: SessionKey | None) -> None:
    wire = AcpTransport(*await acp.stdio_streams(limit=LINE_LIMIT))
    async with Background() as tasks:
        await acp.run_agent(cast(acp.Agent, PersonaAgent(config, link, agent, fixed, tasks)), wire)


class PersonaAgent:
    """An ACP session's id is the session key."""

    def __init__(
        self, config: Config, link: GatewayClient, agent: str, fixed: SessionKey | None, tasks: Background
    ) -> None:
        self._config = config
        self._link = link
        self._agent = agent
        self._fixed = fixed
        self._running: dict[str, str] = {}  # each message under way, with its session
        self._tasks = tasks
        self._watched: dict[SessionKey, bool] = {}  # True if work began that the open stream may not know of

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        abilities = {"loadSession": True, "promptCapabilities": {"image": True, "embeddedContext": True}}
        me = {"name": "madang", "title": self._config.agent(self._agent).name, "version": __version__}
        answer = {"protocolVersion": acp.PROTOCOL_VERSION, "agentCapabilities": abilities, "agentInfo": me}
        return schema.InitializeResponse.model_validate(answer)

    async def new_session(self, cwd: str, **_: Any) -> schema.NewSessionResponse:
        key = self._fixed or SessionKey(self._agent, f"acp:{uuid.uuid4()}")
        return schema.NewSessionResponse(session_id=str(key))

    async def load_session(self, cwd: str, session_id: str, **_: Any) -> schema.LoadSessionResponse:
        async with open_store(self._config) as store:
            spoken = await LaterReplies(store).recalled(self._key(session_id))
        view = _View(self._editor, session_id)
        for entry in spoken:
            text = text_of(entry.content)
            if isinstance(entry, UserMessage) and entry.from_gateway:
                await view.chunk("agent_message", f"Gateway: {text}")
            else:
                await view.chunk("user_message" if isinstance(entry, UserMessage) else "agent_message", text)
        self._watch(self._key(session_id))
        return schema.LoadSessionResponse()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        key = self._key(session_id)
        message_id = uuid.uuid4().hex
        self._running[message_id] = session_id
        try:
            end = await self._turn(key, message_id, [block.model_dump(by_alias=True) for block in prompt])
        except MadangError as error:
            raise acp.RequestError(_INTERNAL_ERROR, str(error)) from None
        finally:
            del self._running[message_id]
        if end.status not in ("ok", "stopped"):
            raise acp.RequestError(_INTERNAL_ERROR, end.text, {"errorKind": end.error_kind})
        return schema.PromptResponse(stop_reason="end_turn" if end.status == "ok" else "cancelled")

    async def cancel(self, session_id: str, **_: Any) -> None:
        for message_id in [id for id, session in self._running.items() if session == session_id]:
            await self._link.cancel(message_id)

    def _key(self, session_id: str) -> SessionKey:
        with suppress(MadangError):
            if (key := SessionKey.parse(session_id)).agent == self._agent:
                return key
        raise acp.RequestError.resource_not_found(session_id)

    async def _turn(self, key: SessionKey, message_id: str, blocks: list[Json]) -> Finished:
        text = "\n\n".join(_text(block) for block in blocks if block["type"] != "image")
        images = [{"media_type": b["mimeType"], "data": b["data"]} for b in blocks if b["type"] == "image"]
        view = _View(self._editor, str(key))
        events = self._link.send(text, id=message_id, images=images, session=str(key), attended=True, matched_by="acp")
        async with aclosing(events):
            await anext(events)  # accepted, so the session has work for as long as the turn lasts
            self._watch(key)
            while not isinstance(update := (await anext(events)).update, Finished):
                if not (isinstance(update, Waiting) and f"/approve {update.token} " in update.reason):
                    await view.show(update)
        if update.status == "ok" and not update.silent:
            await view.conclude(update.text)
        return update

    def _watch(self, key: SessionKey) -> None:
        if key not in self._watched:
            self._tasks.start(self._pass_on(key), "later replies")
        self._watched[key] = True

    async def _pass_on(self, key: SessionKey) -> None:
        """While the session has work: its approvals, and the replies that come after a turn."""
        asked = set()
        async with Background() as questions:
            try:
                while self._watched[key]:
                    self._watched[key] = False
                    async for event in self._link.later(key, "idle"):
                        if isinstance(update := event.update, Finished):
                            await _View(self._editor, str(key)).chunk("agent_message", f"\n\n{update.text}\n\n")
                        elif isinstance(update, Waiting) and update.token not in asked:
                            asked.add(update.token)
                            questions.start(self._ask(key, update), "ACP permission request")
            finally:
                del self._watched[key]

    async def _ask(self, key: SessionKey, waiting: Waiting) -> None:
        """In the background, as the approval can also be answered elsewhere, or expire."""
        options = [
            schema.PermissionOption.model_validate({"optionId": word, "name": name, "kind": kind})
            for word, (name, kind) in _ANSWERS.items()
            if f"/approve {waiting.token} {word}" in waiting.reason
        ]
        question = waiting.reason.rpartition("\n\n")[0] or waiting.reason  # without the commands to type
        call = schema.ToolCallUpdate(tool_call_id=f"approval-{waiting.token}", title=question, kind="execute")
        word = "deny"
        with suppress(acp.RequestError, ValidationError):
            answer = await self._editor.request_permission(session_id=str(key), tool_call=call, options=options)
            chosen = getattr(answer.outcome, "option_id", None)
            # Only what was offered: `/approve` with no word at all means "once".
            word = next((option.option_id for option in options if option.option_id == chosen), word)
        async for _ in self._link.send(f"/approve {waiting.token} {word}", session=str(key), attended=True):
            pass


class _View:
    """One turn's updates as the editor shows them. ACP cannot take text back."""

    def __init__(self, editor: acp.Client, session_id: str) -> None:
        self._editor = editor
        self._session_id = session_id
        self._streamed = ""  # since the last tool call or retry
        self._earlier: list[str] = []
        self._waiting: Waiting | None = None  # a run that is woken too early announces the same wait again

    async def show(self, update: object) -> None:
        match update:
            case TextDelta(text):
                self._streamed += text
                await self.chunk("agent_message", text)
            case ThinkingDelta(text):
                await self.chunk("agent_thought", text)
            case Waiting(text) if update != self._waiting:
                self._waiting = update
                await self.chunk("agent_thought", f"[Madang] {text}\n")
            case Notice(text) | Retrying(_, text):
                if isinstance(update, Retrying):
                    await self._break()
                await self.chunk("agent_thought", f"[Madang] {text}\n")
            case ToolStarted(id, name, arguments):
                await self._break()
                kind = _KINDS.get(name, "other")
                await self._send(
                    "tool_call", toolCallId=id, title=name, kind=kind, status="in_progress", rawInput=arguments
                )
            case ToolFinished(id, name, failed):
                self._waiting = None
                await self._break()
                status = "failed" if failed else "completed"
                await self._send("tool_call_update", toolCallId=id, title=name, status=status)

    async def conclude(self, text: str) -> None:
        """Send whatever of the reply was not streamed."""
        shown = self._streamed.lstrip()
        text = not_yet_shown(text, self._earlier)
        if text and shown.strip() != text.strip():
            rest = text.removeprefix(shown) if text.startswith(shown) else f"\n\n{text}"
            await self.chunk("agent_message", rest)

    async def chunk(self, kind: str, text: str) -> None:
        await self._send(f"{kind}_chunk", content={"type": "text", "text": text})

    async def _break(self) -> None:
        if self._streamed:
            self._earlier.append(self._streamed)
            self._streamed = ""
            await self.chunk("agent_message", "\n\n")

    async def _send(self, kind: str, /, **fields: object) -> None:
        note = {"sessionId": self._session_id, "update": {"sessionUpdate": kind, **fields}}
        await self._editor.session_update(self._session_id, schema.SessionNotification.model_validate(note).update)


def _text(block: Json) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"uri": uri, "text": str(text)}}:
            return f'<file uri="{uri}">\n{text}\n</file>'
        case {"uri": uri} | {"resource": {"uri": uri}}:
            return f"[The editor refers to {uri}]"
    raise MadangError(f"Madang cannot take {block['type']} content from an editor. Send text or images.")
