"""A fake provider of transcripts and speech: OpenAI's two audio endpoints, and Gemini's for audio in."""

import base64
import re

from aiohttp import web

from madang.core.codec import Json
from madang.testing.channels.loopback import LoopbackService

# A tenth of a second of silence, as Ogg Opus; and one silent frame of MP3.
OPUS = base64.b64decode(
    "T2dnUwACAAAAAAAAAAAAAAAAAAAAAAIotXIBE09wdXNIZWFkAQE4AYC7AAAAAABPZ2dTAAAAAAAAAAAAAAAAAAABAAAA88vQ2wEWT3B1c1RhZ3MG"
    "AAAAZmZtcGVnAAAAAE9nZ1MABDAVAAAAAAAAAAAAAAIAAADt32ZnBgcGBgYGBggL5LmgvIQIB8azDsYIB8azDsYIB8azDsYIB8azDsYIB8azDsY="
)
MP3 = b"\xff\xe3\x18\xc4".ljust(72, b"\0")
_TAKEN = {
    "flac": rb"fLaC",
    "m4a|mp4": rb"....ftyp",
    "mp3|mpeg|mpga": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "oga|ogg": rb"OggS",
    "wav": rb"RIFF",
    "webm": rb"\x1a\x45\xdf\xa3",
}
_FIELDS = {"model", "input", "voice", "instructions", "response_format", "speed", "stream_format"}


class FakeSpeech(LoopbackService):
    """It hears `words` in any recording. `calls` has `transcribe`, `gemini` and `speak`, each with its key."""

    def __init__(self, words: str = "") -> None:
        super().__init__()
        self.words = words
        self.status = 200
        self.app.router.add_post("/v1/audio/transcriptions", self._transcribe)
        self.app.router.add_post("/v1/audio/speech", self._speak)
        self.app.router.add_post("/v1beta/models/{model}:generateContent", self._generate)

    def _note(self, method: str, request: web.Request, facts: Json) -> None:
        key = request.headers.get("x-goog-api-key") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        self.calls.append((method, facts | {"key": key}))

    async def _transcribe(self, request: web.Request) -> web.Response:
        form = await request.post()
        file = form["file"]
        assert isinstance(file, web.FileField)
        data = file.file.read()
        language = form.get("languages[]" if form["model"] == "gpt-transcribe" else "language")
        self._note("transcribe", request, {"model": form["model"], "language": language, "data": data})
        suffix = file.filename.rpartition(".")[2]
        if not any(re.fullmatch(names, suffix) and re.match(start, data, re.S) for names, start in _TAKEN.items()):
            return _refusal("Invalid file format.")
        return web.json_response({"text": self.words}, status=self.status)

    async def _generate(self, request: web.Request) -> web.Response:
        (content,) = (await request.json())["contents"]
        (inline,) = (part["inlineData"] for part in content["parts"] if "inlineData" in part)
        self._note("gemini", request, {"type": inline["mimeType"], "data": base64.b64decode(inline["data"])})
        if "Authorization" in request.headers:  # which is taken for an OAuth token
            return _refusal("Request had invalid authentication credentials.", 401)
        candidate = {"content": {"role": "model", "parts": [{"text": self.words}]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 40, "candidatesTokenCount": 5, "totalTokenCount": 45}
        return web.json_response({"candidates": [candidate], "usageMetadata": usage})

    async def _speak(self, request: web.Request) -> web.Response:
        body = await request.json()
        self._note("speak", request, body)
        if not {"model", "input", "voice"} <= body.keys() <= _FIELDS or not 0 < len(body["input"]) <= 4096:
            return _refusal("The request is not valid.")
        return web.Response(body={"opus": OPUS, "mp3": MP3}[body.get("response_format", "mp3")], status=self.status)


def _refusal(message: str, status: int = 400) -> web.Response:
    return web.json_response({"error": {"message": message, "type": "invalid_request_error"}}, status=status)
