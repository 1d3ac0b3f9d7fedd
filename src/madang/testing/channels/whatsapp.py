"""A strict fake of WhatsApp's Cloud API: one Meta app, with a business number for each account."""

import base64
import hmac
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web

from madang.core.codec import Json
from madang.testing.channels.loopback import Refusal, bad_gateway, cut, links_in, require, units
from madang.testing.channels.service import Ability, Shared, Shown, Upload
from madang.testing.channels.webhooks import WebhookService

APP_SECRET = "the-meta-apps-secret"
_STICKER = base64.b64decode("UklGRhoAAABXRUJQVlA4TA0AAAAvAAAAEAcQERGIiP4HAA==")
_APP_ID = "670843887433847"
_BUSINESS_ACCOUNT_ID = "102290129340398"
_KINDS = {"text/plain": "document", "application/pdf": "document", "image/png": "image", "image/jpeg": "image"}
_KINDS |= {"audio/ogg": "audio", "audio/mpeg": "audio"}


class FakeWhatsApp(WebhookService):
    """As at Meta, a post outside the 24-hour window is accepted, and a later webhook says that it failed."""

    channel = "whatsapp"
    abilities: frozenset[Ability] = frozenset(
        {
            "files_in",
            "files_out",
            "buttons",
            "redelivery",
            "bad_token",
            "faults",
            "link_previews",
            "forwards",
            "forward_comments",
            "albums",
            "replies",
            "voice_notes",
            "voice_out",
            "contact",
            "place",
            "sticker",
            "unknown",
        }
    )

    def __init__(self) -> None:
        super().__init__()
        self.hidden: set[str] = set()  # people who have a username, and whose number is withheld
        self.wrote_at: dict[tuple[str, str], float] = {}  # by account and person
        self.media_root = ""  # where media addresses point, if not here
        self.subscribed = True  # whether the app is, to the business account. Without that, no webhook is sent
        self.may_manage = True  # whether the token has whatsapp_business_management
        self._accounts: dict[str, str] = {}  # by phone number id
        self._people: dict[str, str] = {}  # by either id
        self._received: set[str] = set()
        self._media: dict[str, Upload] = {}
        self._buttons: dict[tuple[str, str], str] = {}
        self.app.middlewares.append(self._graph)
        self.app.router.add_get("/files/{id}", self._file)
        self.app.router.add_get(r"/{version:v\d+\.0}/{id}", self._object)
        self.app.router.add_route("*", rf"/{{version}}/{_BUSINESS_ACCOUNT_ID}/subscribed_apps", self._subscribed_apps)
        self.app.router.add_post(r"/{version:v\d+\.0}/{id}/media", self._upload)
        self.app.router.add_post(r"/{version:v\d+\.0}/{id}/messages", self._messages)

    def _number_id(self, account: str) -> str:
        return str(106540352242000 + self.number("account", account))

    def account(self, name: str) -> Json:
        self._accounts[self._number_id(name)] = name
        keys = {"phoneNumberId": self._number_id(name), "accessToken": f"token-of-{name}", "appSecret": APP_SECRET}
        return keys | {"verifyToken": "the-verify-token", "apiRoot": self.url}

    def bad_account(self) -> Json:
        return {"accessToken": "an-expired-token"}

    def person(self, name: str) -> str:
        number = f"+1555010{self.number('person', name):04}"
        self._people |= {number: name, self.scoped_id(name): name}
        return number

    def scoped_id(self, name: str) -> str:
        return f"US.1349120865{self.number('person', name):04}"

    def chat_id(self, person: str | None, room: str | None) -> str:
        return person or ""

    def signed(self, account: str, raw: bytes) -> dict[str, str]:
        secret = APP_SECRET if account in self._accounts.values() else account
        return {"X-Hub-Signature-256": f"sha256={hmac.new(secret.encode(), raw, 'sha256').hexdigest()}"}

    def webhook(self, account: str, **value: object) -> Json:
        metadata = {"display_phone_number": "15550783881", "phone_number_id": self._number_id(account)}
        change = {"field": "messages", "value": {"messaging_product": "whatsapp", "metadata": metadata, **value}}
        return {"object": "whatsapp_business_account", "entry": [{"id": _BUSINESS_ACCOUNT_ID, "changes": [change]}]}

    def written(self, account: str, person: str, kind: str, content: object, ago: float = 0, **more: object) -> Json:
        """The `contacts` and `messages` of a webhook for one message."""
        number = self.person(person)[1:]
        at = time.time() - ago
        self.wrote_at[account, person] = max(at, self.wrote_at.get((account, person), 0))
        contact: Json = {"profile": {"name": person.title()}, "user_id": self.scoped_id(person)}
        message = {"id": f"wamid.{uuid.uuid4().hex}", "from_user_id": contact["user_id"], "timestamp": str(int(at))}
        self._received.add(message["id"])
        if person not in self.hidden:
            contact["wa_id"] = message["from"] = number
        return {"contacts": [contact], "messages": [message | {"type": kind, kind: content, **more}]}

    async def write(self, account: str, person: str, kind: str, content: object, ago: float = 0, **more: object) -> str:
        value = self.written(account, person, kind, content, ago, **more)
        id = value["messages"][0]["id"]
        if self.subscribed:
            await self.deliver(account, id, self.webhook(account, **value))
        return str(id)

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
        if not file:
            return await self.write(account, person, "text", {"body": text})
        media = {"id": self._keep(file), "mime_type": file.media_type, "caption": text}
        if file.voice:
            voice = {"id": media["id"], "mime_type": f"{file.media_type}; codecs=opus", "voice": True}
            return await self.write(account, person, "audio", voice)
        if file.media_type.startswith("image/"):
            return await self.write(account, person, "image", media)
        return await self.write(account, person, "document", media | {"filename": file.name})

    async def forward(self, account: str, person: str, text: str, comment: str = "") -> None:
        await self.write(account, person, "text", {"body": text}, context={"forwarded": True})
        if comment:
            await self.say(account, person, comment)

    async def album(
        self, account: str, person: str, text: str, files: Sequence[Upload], *, room: str | None = None
    ) -> None:
        """Each picture is a message, and nothing says that they belong together."""
        values = [self.written(account, person, "unsupported", {"type": "media_placeholder"})]
        for number, file in enumerate(files):
            media = {"id": self._keep(file), "mime_type": file.media_type, **({} if number else {"caption": text})}
            values.append(self.written(account, person, "image", media))
        for value in values:
            await self.deliver(account, value["messages"][0]["id"], self.webhook(account, **value))

    async def reply(self, account: str, person: str, text: str, to: str, *, room: str | None = None) -> None:
        await self.write(account, person, "text", {"body": text}, context={"id": to})

    async def share(self, account: str, person: str, kind: Shared, label: str, *, room: str | None = None) -> None:
        sticker = self._keep(Upload("", "image/webp", _STICKER))
        kinds: dict[str, tuple[str, object]] = {
            "contact": ("contacts", [{"name": {"formatted_name": label}, "phones": [{"phone": "+1 555 010 0199"}]}]),
            "place": ("location", {"name": label, "latitude": 37.5665, "longitude": 126.978}),
            "sticker": ("sticker", {"id": sticker, "mime_type": "image/webp", "animated": False}),
            "unknown": ("unsupported", {"type": "poll_creation"}),
        }
        await self.write(account, person, *kinds[kind])

    async def press(self, account: str, person: str, message_id: str, label: str) -> None:
        content = {"type": "button_reply", "button_reply": {"id": self._buttons[message_id, label], "title": label}}
        await self.write(account, person, "interactive", content, context={"id": message_id})

    async def token_refusal(self, request: web.Request) -> web.Response:
        error = {"message": "Error validating access token", "type": "OAuthException", "code": 190}
        return web.json_response({"error": error}, status=401)

    def _keep(self, file: Upload) -> str:
        self._media[id := str(uuid.uuid4().int >> 76)] = file
        return id

    @web.middleware
    async def _graph(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            account = request.headers.get("Authorization", "").removeprefix("Bearer token-of-")
            if account not in self._accounts.values():
                raise Refusal(401, "Error validating access token", expected=True, code=190)
            owner = self._accounts.get(request.match_info.get("id", ""), account)
            require({"The token is another number's": owner == account, "No such path": request.match_info})
            return await handler(request)
        except (Refusal, KeyError) as error:
            refusal = self.refuse(error)
            body = {"message": refusal.text, "type": "OAuthException", "code": refusal.details.get("code", 100)}
            return web.json_response({"error": body}, status=refusal.status)

    async def _subscribed_apps(self, request: web.Request) -> web.Response:
        if not self.may_manage:
            raise Refusal(403, "(#200) Requires whatsapp_business_management permission", expected=True, code=200)
        self.calls.append((f"{request.method} subscribed_apps", {}))
        if request.method == "POST":
            self.subscribed = True
            return web.json_response({"success": True})
        ids = ["2202427980234937", *([_APP_ID] if self.subscribed else [])]  # another app may be subscribed
        return web.json_response({"data": [{"whatsapp_business_api_data": {"id": id}} for id in ids]})

    async def _object(self, request: web.Request) -> web.Response:
        if request.query.get("fields") == "health_status":
            ids = {"PHONE_NUMBER": request.match_info["id"], "WABA": _BUSINESS_ACCOUNT_ID, "APP": _APP_ID}
            entities = [{"entity_type": kind, "id": id, "can_send_message": "AVAILABLE"} for kind, id in ids.items()]
            return web.json_response({"health_status": {"can_send_message": "AVAILABLE", "entities": entities}})
        if (id := request.match_info["id"]) in self._accounts:
            return web.json_response({"id": id, "verified_name": self._accounts[id]})
        file = self._media[id]
        url = f"{self.media_root or self.url}/files/{id}"
        return web.json_response({"id": id, "url": url, "mime_type": file.media_type, "file_size": len(file.data)})

    async def _file(self, request: web.Request) -> web.Response:
        return web.Response(body=self._media[request.match_info["id"]].data)

    async def _upload(self, request: web.Request) -> web.Response:
        form = await request.post()
        if not isinstance(file := form["file"], web.FileField):
            raise Refusal(400, "The file needs a name")
        require({"messaging_product": form["messaging_product"] == "whatsapp", "type": file.content_type in _KINDS})
        with file.file:
            return web.json_response({"id": self._keep(Upload(file.filename, file.content_type, file.file.read()))})

    async def _messages(self, request: web.Request) -> web.Response:
        body = await request.json()
        account = self._accounts[request.match_info["id"]]
        self.calls.append((body.get("type", "status"), body))
        require({"messaging_product must be whatsapp": body["messaging_product"] == "whatsapp"})
        if "status" in body:
            require({"Only a received message is read": body["message_id"] in self._received})
            return web.json_response({"success": True})
        if (fault := self.next_fault()) == "bad_gateway":
            return bad_gateway()
        if fault == "rate_limit":
            raise Refusal(400, "(#131056) Pair rate limit hit", expected=True, code=131056)
        address = body.get("to") or body["recipient"]
        id = f"wamid.{uuid.uuid4().hex}"
        require({"`to` takes a number, and `recipient` a user id": ("to" in body) == address.startswith("+")})
        person = self._people[address]
        message = self._read(id, body)
        if time.time() - self.wrote_at.get((account, person), 0) > 24 * 3600:
            self._tasks.start(self.report_failure(account, person, id, 131047), "status webhook")
        elif message:
            self.show(account, person, message)
        return cut(request) if fault else web.json_response({"messaging_product": "whatsapp", "messages": [{"id": id}]})

    async def report_failure(self, account: str, person: str, message_id: str, code: int) -> None:
        status = {"id": message_id, "status": "failed", "timestamp": str(int(time.time()))}
        status |= {"recipient_id": self.person(person)[1:], "recipient_user_id": self.scoped_id(person)}
        errors = [{"code": code, "title": "Message failed", "error_data": {"details": "It was not delivered."}}]
        await self.deliver(account, message_id, self.webhook(account, statuses=[{**status, "errors": errors}]))

    def _read(self, id: str, body: Json) -> Shown | None:
        content = body[kind := body["type"]]
        if kind == "reaction":
            require({"A reaction needs a message": content["message_id"] in self._received and content["emoji"]})
            return None
        if kind == "text":
            require({"Text is 1 to 4,096 characters": content["body"].strip() and units(content["body"]) <= 4096})
            self.previewed += links_in(content["body"]) if content.get("preview_url") else []
            return Shown(id, _without_markup(content["body"]))
        if kind == "interactive":
            text = content["body"]["text"]
            buttons = [each["reply"] for each in content["action"]["buttons"]]
            titles = tuple(each["title"] for each in buttons)
            rules = {
                "The body is 1 to 1,024 characters": 0 < units(text) <= 1024,
                "There are 1 to 3 buttons": content["type"] == "button" and 0 < len(buttons) <= 3,
                "Titles are 1 to 20 characters": all(0 < len(title) <= 20 for title in titles),
                "Titles are unique": len(set(titles)) == len(titles),
                "Ids are at most 256 characters": all(len(each["id"]) <= 256 for each in buttons),
            }
            require(rules)
            self._buttons |= {(id, each["title"]): each["id"] for each in buttons}
            return Shown(id, _without_markup(text), buttons=titles)
        file = self._media[content["id"]]
        require({"The media is of another kind": _KINDS[file.media_type] == kind})
        voice = content.get("voice", False)
        require({"A voice message is Opus in Ogg": not voice or b"OpusHead" in file.data[:64]})
        return Shown(id, "", files=(Upload(content.get("filename", ""), file.media_type, file.data, voice),))


def _without_markup(text: str) -> str:
    return re.sub(r"(?<!\w)([*_~`])(\S(?:.*?\S)?)\1(?!\w)", r"\2", text)
