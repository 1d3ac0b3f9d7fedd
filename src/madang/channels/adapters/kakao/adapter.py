"""One KakaoTalk chatbot.

A skill cannot speak first, so `send` only holds an answer. What is held leaves by the first way open: the response
to the utterance, then that utterance's one callback, then the response to the person's next utterance.
"""

import asyncio
import mimetypes
import re
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from aiohttp import ClientError, ClientTimeout, web
from yarl import URL

from madang.channels.adapters.common.transfer import fetch
from madang.channels.adapters.kakao import KakaoSettings, place_of, wire
from madang.channels.adapters.kakao.held import HeldAnswers, HeldPage
from madang.channels.contract import Account, Attachment, Author, Button, Destination, Inbound, Part, Post
from madang.channels.render import PLAIN
from madang.channels.render.link_buttons import plain_parts
from madang.core.codec import Json, decode, encode
from madang.core.errors import MadangError
from madang.system.http import same_secret
from madang.system.network import why_failed
from madang.system.tasks import Background

MORE = "/more"
_FORMAT = PLAIN.within(wire.TEXT_LIMIT)
_WATCH_SECONDS = 3600
_CALLBACK_GAP = 0.5  # a callback that overtakes the first response can fail
_CALLBACK_TIMEOUT = ClientTimeout(total=8)
_TURN_SECONDS = 0.4
_FILE = re.compile(r"https?://[^\s?/]+/[^\s?]+\.(\w{2,5})(\?\S*)?")
_BETWEEN_FILES = re.compile(r"(?<![\s,])[\s,]+(?=https?://)")
_SOUNDS = ("m4a", "aac", "amr", "mp3", "ogg", "wav")


@dataclass(eq=False)
class _Chat:
    """Lives only while something is in progress for the person."""

    person: str
    unanswered: dict[str, Inbound] = field(default_factory=dict)
    questions: int = 0  # posts with buttons so far: a turn that asks one stays unanswered until it is shown
    changed: asyncio.Condition = field(default_factory=asyncio.Condition)
    showing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def wait(self, messages: Sequence[Inbound], questions: int, until: float) -> bool:
        """Whether the messages were answered, or a question was asked, in time."""

        def due() -> bool:
            return self.questions > questions or not any(each.id in self.unanswered for each in messages)

        with suppress(TimeoutError):
            async with asyncio.timeout(until - time.time()), self.changed:
                await self.changed.wait_for(due)
        return due()

    async def notify(self) -> None:
        async with self.changed:
            self.changed.notify_all()


@dataclass(frozen=True, slots=True)
class _Callback:
    address: str
    person: str
    until: float
    messages: tuple[Inbound, ...]


class KakaoAdapter:
    """Answers the skill requests of one KakaoTalk chatbot."""

    def __init__(self, account: Account[KakaoSettings]) -> None:
        self._account = account
        self._held = HeldAnswers(account)
        self._chats: WeakValueDictionary[str, _Chat] = WeakValueDictionary()
        self._callbacks: set[_Callback] = set()
        self._saving = asyncio.Lock()
        self._tasks = Background()
        self._dropping = Background()

    async def run(self) -> None:
        async with self._tasks:
            await self._restore_callbacks()
            with self._account.serve(f"/channels/kakao/{self._account.id}", self._skill):
                await self._account.ready(Author(f"kakao:{self._account.id}", self._account.id, bot=True))
                await asyncio.Event().wait()

    async def close(self) -> None:
        await self._dropping.close(grace_seconds=3)

    def render(self, markdown: str) -> Sequence[Part]:
        parts = plain_parts(_FORMAT, markdown, self._account.settings)
        links = parts[-1].data.get("links", ()) if parts else ()
        cards = (links[start : start + wire.CARD_BUTTONS] for start in range(0, len(links), wire.CARD_BUTTONS))
        return [*(Part(part.text) for part in parts), *(Part("🔗", {"links": card}) for card in cards)]

    async def send(self, to: Destination, post: Post) -> str:
        if len(post.buttons) >= wire.QUICK_REPLIES:
            self._account.warn(f"KakaoTalk shows only the first {wire.QUICK_REPLIES - 1} buttons of a message.")
        await self._held.add(to.to, replace(post, buttons=post.buttons[: wire.QUICK_REPLIES - 1]))
        if post.buttons and (chat := self._chats.get(to.to)):
            chat.questions += 1
            await chat.notify()
        return ""

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await fetch(self._account.http(), attachment.ref, limit)

    def _chat(self, person: str) -> _Chat:
        return self._chats.setdefault(person, _Chat(person))

    async def _skill(self, request: web.Request) -> web.StreamResponse:
        began = time.time()
        if not same_secret(request.headers.get("X-Madang-Secret"), self._account.settings.secret):
            return web.json_response({"error": "X-Madang-Secret must equal the account's secret."}, status=401)
        if request.method != "POST":
            return web.json_response({"error": "A skill is called with POST."}, status=405)
        try:
            utterance = wire.read_utterance(await request.json())
        except ValueError as error:
            self._account.warn(f"A skill request was refused: {error}")
            return web.json_response({"error": str(error)}, status=400)
        chat = self._chat(utterance.person)
        questions = chat.questions
        try:
            awaited = await self._accept(chat, utterance, began)
        except MadangError as error:
            self._account.warn(f"An utterance could not be stored: {error}")
            return web.json_response(wire.response([Part(self._account.settings.texts.not_received)]))
        in_time = await chat.wait(awaited, questions, began + self._account.settings.reply_seconds)
        if in_time or not (address := self._callback_address(utterance)):
            return await self._respond(request, chat)
        callback = _Callback(address, chat.person, began + self._account.settings.callback_seconds, awaited)
        self._callbacks.add(callback)
        try:
            await self._save_callbacks()
        finally:  # only now, or a slow disk would use up the gap between the response and the callback
            self._tasks.start(self._call_back(callback, chat, questions), "KakaoTalk callback")
        return web.json_response(wire.promise(self._account.settings.texts.waiting))

    async def _accept(self, chat: _Chat, utterance: wire.Utterance, at: float) -> tuple[Inbound, ...]:
        """Returns the messages whose answers this utterance waits for."""
        if utterance.text == MORE:
            if (await self._held.page(chat.person)).bubbles:
                return ()
            # A restart forgets who waits, but their turn is resumed.
            if not chat.unanswered and (last := await self._account.last_heard(place_of(chat.person).chat)):
                self._watch(chat, last)
            return tuple(chat.unanswered.values())[:1]
        # Kakao gives no message id, and never sends an utterance twice.
        message = Inbound(uuid.uuid4().hex, place_of(chat.person), Author(chat.person), utterance.text, at)
        files = [self._file(each) for each in _BETWEEN_FILES.split(utterance.text)]
        if all(files):
            message = replace(message, text="", attachments=tuple(filter(None, files)))
        await self._account.receive(message)
        self._watch(chat, message)
        return (message,)

    def _file(self, text: str) -> Attachment | None:
        """Photos, recordings and other files arrive as an utterance that holds only their addresses."""
        root = self._account.settings.api_root
        found = _FILE.fullmatch(text)
        secure = text if root else re.sub("^http:", "https:", text)
        if not found or not (address := wire.trusted(secure, "kakaocdn.net", root)):
            return None
        name = f"file.{found[1].lower()}"
        return Attachment(address, name, mimetypes.guess_type(name)[0] or "", voice=found[1].lower() in _SOUNDS)

    def _watch(self, chat: _Chat, message: Inbound) -> None:
        async def watch() -> None:
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_WATCH_SECONDS):
                        await self._account.answered(message)
            finally:
                del chat.unanswered[message.id]
            await chat.notify()

        if message.id not in chat.unanswered:
            chat.unanswered[message.id] = message
            self._tasks.start(watch(), "KakaoTalk answer")

    async def _page(self, chat: _Chat) -> HeldPage:
        # Looked at first: an answer that arrives during the read must still get its button.
        coming = bool(chat.unanswered)
        page = await self._held.page(chat.person)
        return replace(page, more=page.more or coming)

    def _body(self, page: HeldPage) -> Json:
        texts = self._account.settings.texts
        more = (Button(texts.more, MORE),) if page.more else ()
        return wire.response(page.bubbles or [Part(texts.waiting if more else texts.nothing)], page.buttons + more)

    async def _respond(self, request: web.Request, chat: _Chat) -> web.StreamResponse:
        try:
            await asyncio.wait_for(chat.showing.acquire(), _TURN_SECONDS)
        except TimeoutError:  # a slow callback has the next page
            return web.json_response(self._body(HeldPage((), (), more=True)))
        try:
            page = await self._page(chat)
            response = web.json_response(self._body(page))
            with suppress(ConnectionError):  # Kakao has hung up, so the page stays held
                await response.prepare(request)
                await response.write_eof()
                await self._drop(chat, page)
            return response
        finally:
            chat.showing.release()

    async def _drop(self, chat: _Chat, page: HeldPage) -> None:
        """The page has been shown, so neither Kakao hanging up nor the gateway stopping may cancel this."""
        await asyncio.shield(self._dropping.start(self._held.drop(chat.person, page), "KakaoTalk page"))

    def _callback_address(self, utterance: wire.Utterance) -> str | None:
        if not utterance.callback:
            return None
        address = wire.trusted(utterance.callback, "kakao.com", self._account.settings.api_root)
        if not address:
            self._account.warn("A callback address was ignored: it is not HTTPS under kakao.com, nor at apiRoot.")
        return address

    async def _call_back(self, callback: _Callback, chat: _Chat, questions: int) -> None:
        await asyncio.sleep(_CALLBACK_GAP)
        await chat.wait(callback.messages, questions, callback.until)
        async with chat.showing:
            late = any(each.id in chat.unanswered for each in callback.messages)
            page = await self._page(chat)
            # With no answer yet, the callback is spent on a button with which to ask for it.
            if page.bubbles or late:
                if problem := await self._post(callback.address, self._body(page)):
                    self._account.warn(f"A callback failed ({problem}). The answer waits for the next utterance.")
                else:
                    await self._drop(chat, page)
        self._callbacks.discard(callback)
        await self._save_callbacks()

    async def _post(self, address: str, body: Json) -> str | None:
        """Returns what went wrong, if anything. The address works once, so there is no second try."""
        try:
            async with self._account.http().post(
                URL(address, encoded=True), json=body, timeout=_CALLBACK_TIMEOUT, allow_redirects=False
            ) as reply:
                result = await reply.json(content_type=None) if reply.status < 500 else None
        except (ClientError, TimeoutError, ValueError) as error:
            return why_failed(error)
        match result:
            case {"status": "SUCCESS"}:
                return None
            case {"status": status, **others}:
                return f"{status}: {others.get('message', 'no reason given')}"
        return f"HTTP {reply.status}"

    async def _save_callbacks(self) -> None:
        async with self._saving:
            await self._account.save("callbacks", {"open": [encode(each) for each in self._callbacks]})

    async def _restore_callbacks(self) -> None:
        stored = (await self._account.load("callbacks") or {}).get("open", ())
        self._callbacks = {each for text in stored if (each := decode(_Callback, text)).until > time.time()}
        for callback in self._callbacks:
            chat = self._chat(callback.person)
            for message in callback.messages:
                self._watch(chat, message)
            self._tasks.start(self._call_back(callback, chat, chat.questions), "KakaoTalk callback")
