"""A strict fake of Kakao's chatbot platform: it calls the skill, and hosts the callbacks and photos."""

import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from aiohttp import ClientError, web

from madang.channels.adapters.kakao import KakaoTexts
from madang.core.codec import Json
from madang.testing.channels.loopback import LoopbackService, bad_gateway, cut, links_in, units
from madang.testing.channels.service import Ability, Shown, Upload

_MORE = "/more"


@dataclass(slots=True)
class _Ticket:
    chat: tuple[str, str]
    expires: float
    promised: bool = False


@dataclass(frozen=True, slots=True)
class Bubble:
    """One answer as KakaoTalk shows it."""

    id: str
    text: str
    way: str  # `response` or `callback`
    buttons: dict[str, str]  # what each label says when pressed


class FakeKakao(LoopbackService):
    """The 5 s deadline is not enforced, since a busy test machine would miss it; accounts wait 1 s instead of 4."""

    channel = "kakao"
    abilities: frozenset[Ability] = frozenset({"buttons", "link_previews", "voice_notes"})

    def __init__(self) -> None:
        super().__init__()
        self.callbacks = True  # whether the block has its callback turned on
        self.callback_seconds = 60.0
        self._chats: defaultdict[tuple[str, str], list[Bubble]] = defaultdict(list)
        self._tickets: dict[str, _Ticket] = {}
        self._photos: dict[str, bytes] = {}
        self.app.router.add_post("/callback/{ticket}", self._callback)
        self.app.router.add_get("/photos/{name}", self._photo)

    def account(self, name: str) -> Json:
        return {"secret": f"secret-of-{name}", "apiRoot": self.url, "replySeconds": 1}

    def bad_account(self) -> Json:
        raise NotImplementedError("Kakao issues no token that it could refuse.")

    def person(self, name: str) -> str:
        return f"{self.number('person', name):064x}"

    def bubbles(self, account: str, person: str) -> list[Bubble]:
        """All that the person has on screen, without asking for more."""
        return self._chats[account, person]

    def payload(self, person: str, text: str, callback: str | None = None) -> Json:
        user = {"id": self.person(person), "type": "botUserKey", "properties": {}}
        request = {"utterance": text, "user": user, "timezone": "Asia/Seoul", "lang": "ko"}
        return {
            "bot": {"id": "bot", "name": "bot"},
            "intent": {"id": "fallback", "name": "폴백 블록"},
            "action": {"id": "skill", "name": "madang", "params": {}, "detailParams": {}, "clientExtra": None},
            "userRequest": request | ({"callbackUrl": callback} if callback else {}),
        }

    async def say(
        self,
        account: str,
        person: str,
        text: str,
        *,
        room: str | None = None,
        thread: str | None = None,
        mention: bool = False,
        file: Upload | None = None,
    ) -> str:
        """With a file, the utterance is its address, and `text` is not sent."""
        text = self.address_of(file) if file else text
        await self._utter(account, person, text, self.callbacks)
        return uuid.uuid4().hex

    def address_of(self, file: Upload) -> str:
        self._photos[file.name] = file.data
        return f"{self.url}/photos/{file.name}?signature=1"

    async def _utter(self, account: str, person: str, text: str, with_callback: bool) -> None:
        name = uuid.uuid4().hex
        ticket = _Ticket((account, person), time.monotonic() + self.callback_seconds)
        self._tickets[name] = ticket
        payload = self.payload(person, text, f"{self.url}/callback/{name}" if with_callback else None)
        address = f"{self.gateway_url}/channels/kakao/{account}"
        headers = {"X-Madang-Secret": f"secret-of-{account}"}
        async with self.http.post(address, json=payload, headers=headers, raise_for_status=True) as response:
            body = await response.json()
        self.calls.append(("response", body))
        if not body.get("useCallback"):
            self._show(ticket.chat, body, "response")
        elif "template" in body or body.get("version") != "2.0" or not with_callback:
            self.violations.append(f"useCallback was misused: {body}")
        else:
            ticket.promised = True

    async def _callback(self, request: web.Request) -> web.Response:
        body = await request.json()
        ticket = self._tickets.pop(request.match_info["ticket"], None)
        self.calls.append(("callback", body))
        if not ticket or not ticket.promised:
            self.violations.append("a callback was used twice, or before useCallback")
        if (fault := self.next_fault()) in ("bad_gateway", "rate_limit"):
            return bad_gateway()
        if not ticket or not ticket.promised or time.monotonic() > ticket.expires:
            return web.json_response({"taskId": "task", "status": "FAIL", "message": "Invalid callback token."})
        self._show(ticket.chat, body, "callback")
        return cut(request) if fault else web.json_response({"taskId": "task", "status": "SUCCESS"})

    async def _photo(self, request: web.Request) -> web.Response:
        return web.Response(body=self._photos[request.match_info["name"]])

    def _show(self, chat: tuple[str, str], body: Json, way: str) -> None:
        template = body.get("template", {})
        outputs = template.get("outputs", ())
        texts = [
            each["textCard"]["description"] if "textCard" in each else each["simpleText"]["text"] for each in outputs
        ]
        cards = [each["textCard"] for each in outputs if "textCard" in each]
        links = [button for card in cards for button in card["buttons"]]
        quick = template.get("quickReplies", ())
        rules = {
            "version must be 2.0": body.get("version") == "2.0",
            "1 to 3 outputs": 1 <= len(texts) <= 3,
            "1 to 1,000 characters of text": all(text.strip() and units(text) <= 1000 for text in texts),
            "at most 10 quick replies": len(quick) <= 10,
            "labels of 1 to 14 characters": all(0 < len(each["label"]) <= 14 for each in (*quick, *links)),
            "a card has 400 characters": all(units(card["description"]) <= 400 for card in cards),
            "a card has 3 buttons": all(len(card["buttons"]) <= 3 for card in cards),
            "a web link has an address": all(each["action"] == "webLink" and each["webLinkUrl"] for each in links),
        }
        if broken := [rule for rule, kept in rules.items() if not kept]:
            self.violations += broken
            return
        self.ever_shown += texts
        self.previewed += [link for each in outputs for link in links_in(each.get("simpleText", {}).get("text", ""))]
        for number, text in enumerate(texts, 1):
            buttons = {each["label"]: each["messageText"] for each in quick} if number == len(texts) else {}
            self._chats[chat].append(Bubble(uuid.uuid4().hex, text, way, buttons))

    async def press(self, account: str, person: str, message_id: str, label: str) -> None:
        bubble = next(each for each in self.bubbles(account, person) if each.id == message_id)
        await self.say(account, person, bubble.buttons[label])

    async def shown(self, account: str, *, person: str | None = None, room: str | None = None) -> Sequence[Shown]:
        """Asks for whatever is held, and leaves out the bubbles that only fill a response."""
        texts = KakaoTexts()
        bubbles = self.bubbles(account, person or "")
        fillers = (texts.waiting, texts.nothing)
        while True:
            try:
                await self._utter(account, person or "", _MORE, with_callback=False)
            except ClientError:  # the gateway is down
                break
            if not bubbles or bubbles[-1].text in fillers or texts.more not in bubbles[-1].buttons:
                break
        return [
            Shown(each.id, each.text, buttons=tuple(label for label in each.buttons if label != texts.more))
            for each in bubbles
            if each.text not in fillers
        ]
