"""A recording stand-in for an OpenAI chat-completions server.

The user's text scripts it. `<<tag>>` (lower case) names a turn, and the reply is `ack:tag`.
`[[tool NAME {json}]]` asks for one tool call before that reply.
"""

from __future__ import annotations

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
MODEL = "bench-model"


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


@dataclass
class Call:
    """One request that the gateway made to the model."""

    at: float
    size: int
    messages: list[Json]
    tools: list[Json]

    @property
    def system(self) -> str:
        return "".join(text_of(m) for m in self.messages if m["role"] in ("system", "developer"))

    @property
    def pending(self) -> list[Json]:
        """The messages after the last finished assistant reply."""
        done = [i for i, m in enumerate(self.messages) if m["role"] == "assistant" and not m.get("tool_calls")]
        return self.messages[done[-1] + 1 :] if done else self.messages

    @property
    def asked(self) -> str:
        return "\n".join(text_of(m) for m in self.pending if m["role"] == "user")

    @cached_property
    def tag(self) -> str | None:
        """The turn being served, or None for a side call (a title, a memory review)."""
        tags = re.findall(r"<<([a-z0-9-]+)>>", self.asked)
        return tags[-1] if tags and self.tools else None

    def reply(self) -> Json:
        tool = re.search(r"\[\[tool (\S+) (\{.*?\})\]\]", self.asked)
        if tool and self.tag and not any(m["role"] == "tool" for m in self.pending):
            function = {"name": tool[1], "arguments": tool[2]}
            call = {"index": 0, "id": f"call{time.time_ns()}", "type": "function", "function": function}
            return {"role": "assistant", "content": None, "tool_calls": [call]}
        return {"role": "assistant", "content": f"ack:{self.tag}" if self.tag else "Nothing to add."}


class Mock(ThreadingHTTPServer):
    """Serves on a free loopback port. Set `latency` to slow it; clear `gate` to stall it."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.calls: list[Call] = []
        self.latency = 0.0
        self.gate = threading.Event()
        self.gate.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def served(self, tag: str) -> list[Call]:
        return [call for call in self.calls if call.tag == tag]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Mock

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):  # the crash phase kills the client on purpose
            super().handle()

    def send(self, text: str, kind: str = "application/json", status: int = 200) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self) -> None:
        if self.path != "/v1/models":
            return self.send("{}", status=404)
        return self.send(json.dumps({"object": "list", "data": [{"id": MODEL, "object": "model"}]}))

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/v1/chat/completions":
            return self.send("{}", status=404)
        body = json.loads(raw)
        call = Call(time.monotonic(), len(raw), body["messages"], body.get("tools") or [])
        self.server.calls.append(call)
        self.server.gate.wait()
        time.sleep(self.server.latency)
        message = call.reply()
        finish = "tool_calls" if "tool_calls" in message else "stop"
        usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 4, "total_tokens": len(raw) // 4 + 4}
        head = {"id": f"mock{time.time_ns()}", "created": int(time.time()), "model": MODEL}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return self.send(json.dumps({**head, "object": "chat.completion", "choices": [choice], "usage": usage}))
        chunks: list[Json] = [
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage},
        ]
        events = [json.dumps({**head, "object": "chat.completion.chunk", **c}) for c in chunks] + ["[DONE]"]
        return self.send("".join(f"data: {event}\n\n" for event in events), "text/event-stream")
