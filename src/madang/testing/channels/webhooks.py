"""What the fakes of webhook services share: deliveries that are repeated until they are taken."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence

from aiohttp import ClientError

from madang.core.codec import Json
from madang.testing.channels.loopback import LoopbackService
from madang.testing.channels.service import Shown

_ATTEMPTS = 5


class WebhookService(LoopbackService):
    """The base of the fake services that deliver by webhook."""

    channel: str

    def __init__(self) -> None:
        super().__init__()
        self.chats: defaultdict[tuple[str, str], list[Shown]] = defaultdict(list)  # by account and chat id
        self._delivered: dict[str, Json] = {}

    def signed(self, account: str, raw: bytes) -> dict[str, str]:
        raise NotImplementedError

    async def post_webhook(self, account: str, body: object, *, path: str = "", signer: str = "") -> int:
        """One try. Returns the gateway's status."""
        raw = json.dumps(body).encode()
        url = self.gateway_url + (path or f"/channels/{self.channel}/{account}")
        headers = {"Content-Type": "application/json", **self.signed(signer or account, raw)}
        async with self.http.post(url, data=raw, headers=headers) as response:
            return response.status

    async def deliver(self, account: str, message_id: str, body: Json) -> None:
        self._delivered[message_id] = body
        outcome: object = None
        for _ in range(_ATTEMPTS):
            try:
                if (outcome := await self.post_webhook(account, body)) == 200:
                    return
            except ClientError as error:
                outcome = error
            await asyncio.sleep(0.05)
        self.violations.append(f"a webhook was never taken: {outcome}")

    async def redeliver(self, account: str, message_id: str) -> None:
        await self.deliver(account, message_id, self._delivered[message_id])

    def show(self, account: str, chat: str, message: Shown) -> None:
        self.chats[account, chat].append(message)
        self.ever_shown.append(message.text)

    def chat_id(self, person: str | None, room: str | None) -> str:
        raise NotImplementedError

    async def shown(self, account: str, *, person: str | None = None, room: str | None = None) -> Sequence[Shown]:
        return list(self.chats[account, self.chat_id(person, room)])
