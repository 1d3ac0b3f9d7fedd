"""A strict stand-in for the Gmail API and its token endpoint, on loopback. Pages hold two items, to force paging."""

import base64
import json
import re
from collections.abc import Awaitable, Callable
from email.message import EmailMessage

from aiohttp import web
from pydantic.alias_generators import to_camel

from madang.core.clock import Clock
from madang.core.codec import Json
from madang.testing.channels.loopback import LoopbackService, Refusal

ADDRESS = "me@gmail.example"
TOPIC = "projects/demo/topics/mail"
PUSH_TOKEN = "gmail-push-token-0123456789"
_CLIENT = {"client_id": "client-1", "client_secret": "client-secret-0123", "refresh_token": "refresh-token-0123"}
_PAGE = 2
_WEEK = 7 * 86400


class FakeGmail(LoopbackService):
    """A Gmail that tests can deliver to."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self.mails: dict[str, Json] = {}
        self.history: list[Json] = []
        self.history_id = self.oldest_history = 1000
        self.watch_expires_at = 0.0
        self.tokens: dict[str, float] = {}  # each with its expiry
        self.down = False
        self._clock = clock
        root = "/gmail/v1/users/me"
        self.app.add_routes([web.post("/token", self._token), web.post(f"{root}/watch", self._api(self._watch))])
        reads = {"profile": self._profile, "history": self._history, "messages": self._list, "messages/{id}": self._get}
        self.app.add_routes([web.get(f"{root}/{path}", self._api(handler)) for path, handler in reads.items()])

    def settings(self, **changes: object) -> Json:
        """This mailbox as `hooks.gmail`."""
        client = {to_camel(name): value for name, value in _CLIENT.items()}
        urls = {"apiRoot": self.url, "tokenUrl": f"{self.url}/token"}
        push = {"topic": TOPIC, "pushToken": PUSH_TOKEN}
        return {"account": ADDRESS, "allowedSenders": ["*"], **client, **urls, **push, **changes}

    def arrive(self, mail: EmailMessage, label: str = "INBOX") -> str:
        self.history_id += 7  # ids grow, with gaps
        id = f"{self.history_id:016x}"
        brief = {"id": id, "threadId": id, "labelIds": [label]}
        raw = base64.urlsafe_b64encode(bytes(mail)).decode()
        self.mails[id] = brief | {"raw": raw, "internalDate": str(int(self._clock.now() * 1000))}
        self.history.append({"id": str(self.history_id), "messages": [brief], "messagesAdded": [{"message": brief}]})
        return id

    async def push(self, gateway: str, token: str = PUSH_TOKEN, address: str = ADDRESS) -> int:
        """Send the notice that Pub/Sub would, and return the status."""
        assert self._clock.now() < self.watch_expires_at, "Gmail sends no notice without a live watch"
        data = base64.b64encode(json.dumps({"emailAddress": address, "historyId": self.history_id}).encode()).decode()
        body = {"message": {"data": data, "messageId": "1"}, "subscription": "projects/demo/subscriptions/mail"}
        async with self.http.post(f"{gateway}/hooks/gmail-pubsub", params={"token": token}, json=body) as response:
            return response.status

    async def _token(self, request: web.Request) -> web.Response:
        if dict(await request.post()) != _CLIENT | {"grant_type": "refresh_token"}:
            return web.json_response({"error": "invalid_grant"}, status=400)
        token = f"access-{len(self.calls)}"
        self.calls.append(("token", {}))
        self.tokens[token] = self._clock.now() + 3599
        return web.json_response({"access_token": token, "expires_in": 3599, "token_type": "Bearer"})

    def _api(self, handler: Callable[[Json], Json]) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def serve(request: web.Request) -> web.Response:
            given = {**request.query, **request.match_info, **(await request.json() if request.can_read_body else {})}
            self.calls.append((handler.__name__.lstrip("_"), given))
            try:
                if self.down:
                    raise Refusal(503, "The service is currently unavailable.", expected=True)
                if (
                    self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "), 0)
                    <= self._clock.now()
                ):
                    raise Refusal(401, "Request had invalid authentication credentials.", expected=True)
                return web.json_response(handler(given))
            except Refusal as refusal:
                self.refuse(refusal)
                error = {"code": refusal.status, "message": refusal.text}
                return web.json_response({"error": error}, status=refusal.status)

        return serve

    def _profile(self, given: Json) -> Json:
        _only(given)
        return {"emailAddress": ADDRESS, "historyId": str(self.history_id)}

    def _watch(self, given: Json) -> Json:
        _only(given, "topicName", "labelIds", "labelFilterBehavior")
        if given.get("topicName") != TOPIC:
            raise Refusal(400, f"Invalid topicName does not match {TOPIC}", expected=True)
        self.watch_expires_at = self._clock.now() + _WEEK
        return {"historyId": str(self.history_id), "expiration": str(int(self.watch_expires_at * 1000))}

    def _history(self, given: Json) -> Json:
        _only(given, "startHistoryId", "historyTypes", "labelId", "maxResults", "pageToken")
        if not given.get("startHistoryId", "").isdigit():
            raise Refusal(400, "Missing or invalid startHistoryId")
        if (start := int(given["startHistoryId"])) < self.oldest_history:
            raise Refusal(404, "Requested entity was not found.", expected=True)
        later = [it for it in self.history if int(it["id"]) > start]
        found = [it for it in later if given.get("labelId") in (None, *it["messages"][0]["labelIds"])]
        return _page("history", found, given) | {"historyId": str(self.history_id)}

    def _list(self, given: Json) -> Json:
        _only(given, "labelIds", "q", "maxResults", "pageToken")
        if not (after := re.fullmatch(r"after:([0-9]+)", given.get("q", "after:0"))):
            raise Refusal(400, "This stand-in knows only the query after:SECONDS")
        recent = [it for it in reversed(self.mails.values()) if int(it["internalDate"]) >= int(after[1]) * 1000]
        found = [{"id": it["id"]} for it in recent if given.get("labelIds") in (None, *it["labelIds"])]
        return _page("messages", found, given)

    def _get(self, given: Json) -> Json:
        _only(given, "id", "format")
        if given["id"] not in self.mails:
            raise Refusal(404, "Requested entity was not found.", expected=True)
        return {
            key: value for key, value in self.mails[given["id"]].items() if key != "raw" or given.get("format") == "raw"
        }


def _only(given: Json, *known: str) -> None:
    if unknown := set(given) - set(known):
        raise Refusal(400, f"Unknown name {min(unknown)}")
    if int(given.get("maxResults", 100)) > 500:
        raise Refusal(400, "maxResults is at most 500")


def _page(key: str, items: list[Json], given: Json) -> Json:
    """An empty list is left out, as Google's APIs do."""
    start = int(given.get("pageToken", 0))
    more = {"nextPageToken": str(start + _PAGE)} if start + _PAGE < len(items) else {}
    return {key: items[start : start + _PAGE], **more} if items else {}
