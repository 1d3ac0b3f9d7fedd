"""ACP's lines, for either side. The SDK's own reader gives up the connection over one that it does not expect."""

import asyncio
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass

from madang.backends.process import LINE_LIMIT, json_object
from madang.core.codec import Json

log = logging.getLogger(__name__)
_NOT_A_MESSAGE = {"jsonrpc": "2.0", "id": None, "error": {"code": -32700, "message": "Parse error"}}


@dataclass(eq=False)
class AcpTransport:
    """A transport for the SDK. `inspect` sees each message before the SDK drops what it cannot read of it."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    inspect: Callable[[Json], None] | None = None

    async def send(self, message: Json) -> None:
        self.writer.write(f"{json.dumps(message, default=str)}\n".encode())  # the SDK's errors can hold exceptions
        await self.writer.drain()

    async def receive(self) -> Json | None:
        while line := await self._line():
            if message := json_object(line):
                if not isinstance(error := message.get("error", {}), dict):
                    message["error"] = {"message": str(error)}
                if self.inspect:
                    self.inspect(message)
                return message
            if line.strip():
                log.warning("An ACP line of %d characters is not a JSON object, and was skipped", len(line))
                await self.send(_NOT_A_MESSAGE)
        return None

    async def _line(self) -> str:
        try:
            return (await self.reader.readline()).decode(errors="replace")
        except ValueError:
            log.error("An ACP line has over %d MB, so the connection is closed", LINE_LIMIT >> 20)
            return ""

    async def close(self) -> None:
        """The streams are their owner's to close."""
