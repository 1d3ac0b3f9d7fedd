"""A fake of OpenAI's Images API and of Gemini's image models, with the refusals that their references describe."""

import base64
import re
from dataclasses import dataclass, field
from typing import Any, Self

from aiohttp import web
from aiohttp.test_utils import TestServer

from madang.core.codec import Json

KEY = "image-key-0123456789"
FORBIDDEN = "forbidden-subject"  # in a prompt, the safety system refuses it
_PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
_FIELDS = {"model", "prompt", "n", "size", "quality", "background", "moderation", "user"}
_FIELDS |= {"output_format", "output_compression"}
_RATIOS = {"1:1", "2:3", "3:2", "3:4", "4:3", "4:5", "5:4", "9:16", "16:9", "21:9"}


@dataclass
class FakeImageServer:
    """Each picture that it makes differs from the others."""

    requests: list[Json] = field(default_factory=list)  # the fields; an upload is its type and its bytes
    made: list[bytes] = field(default_factory=list)

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=60 << 20)
        app.router.add_post("/v1/images/{action:generations|edits}", self._openai)
        app.router.add_post("/v1beta/models/{model}:generateContent", self._gemini)
        self._server = TestServer(app, host="127.0.0.1")
        await self._server.start_server()
        self.url = str(self._server.make_url("")).rstrip("/")
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._server.close()

    def providers(self) -> Json:
        """For `models.providers`."""
        return {
            "openai": {"baseUrl": f"{self.url}/v1", "apiKey": KEY},
            "google": {"baseUrl": f"{self.url}/v1beta/openai", "apiKey": KEY},
        }

    def _picture(self) -> str:
        self.made.append(_PNG + str(len(self.made)).encode())
        return base64.b64encode(self.made[-1]).decode()

    async def _openai(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"Bearer {KEY}":
            return _refusal(401, "Incorrect API key provided.", code="invalid_api_key")
        uploads: list[tuple[str, bytes]] = []
        if request.match_info["action"] == "edits":
            form = await request.post()
            fields: Json = {name: value for name, value in form.items() if isinstance(value, str)}
            if len(form.getall("image", ())) > 1:
                return _refusal(400, "Duplicate parameter: 'image'. Use the array syntax instead e.g. 'image[]'.")
            uploads = [(it.content_type, it.file.read()) for it in form.values() if isinstance(it, web.FileField)]
            if not uploads or {kind for kind, _ in uploads} - {"image/png", "image/jpeg", "image/webp"}:
                return _refusal(400, "Invalid file 'image': unsupported mimetype.", code="unsupported_file_mimetype")
        else:
            fields = await request.json()
        self.requests.append(fields | ({"image": uploads} if uploads else {}))
        if unknown := fields.keys() - _FIELDS:
            return _refusal(400, f"Unknown parameter: '{min(unknown)}'.", code="unknown_parameter")
        if not _is_size(fields.get("size", "auto")):
            return _refusal(400, f"Invalid size '{fields['size']}'.", code="invalid_value")
        if fields.get("background") == "transparent" and fields.get("output_format") == "jpeg":
            return _refusal(400, "Transparent background is not supported for JPEG output format")
        if FORBIDDEN in fields["prompt"]:
            return _refusal(400, "Your request was rejected by the safety system.", code="moderation_blocked")
        count = int(fields.get("n", 1))
        usage = {"input_tokens": 50, "output_tokens": 4000 * count, "total_tokens": 50 + 4000 * count}
        details = {"input_tokens_details": {"text_tokens": 50, "image_tokens": 0}}
        data = [{"b64_json": self._picture()} for _ in range(count)]
        return web.json_response({"created": 1, "data": data, "usage": usage | details})

    async def _gemini(self, request: web.Request) -> web.Response:
        if request.headers.get("x-goog-api-key") != KEY:
            return _refusal(400, "API key not valid. Please pass a valid API key.", status="INVALID_ARGUMENT")
        body = await request.json()
        self.requests.append(body)
        config = body.get("generationConfig", {})
        shape = config.get("imageConfig", {})
        if config.get("candidateCount", 1) > 1:
            return _refusal(400, "Multiple candidates is not enabled for this model", status="INVALID_ARGUMENT")
        if shape.get("aspectRatio", "1:1") not in _RATIOS or shape.get("imageSize", "1K") not in ("1K", "2K", "4K"):
            return _refusal(400, "Request contains an invalid argument.", status="INVALID_ARGUMENT")
        if FORBIDDEN in body["contents"][0]["parts"][0].get("text", ""):
            refused = {"candidates": [{"finishReason": "IMAGE_SAFETY"}], "usageMetadata": {"promptTokenCount": 10}}
            return web.json_response(refused)
        draft = {"inlineData": {"mimeType": "image/png", "data": base64.b64encode(_PNG).decode()}, "thought": True}
        parts = [draft, {"inlineData": {"mimeType": "image/png", "data": self._picture()}}]
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 1120, "totalTokenCount": 1130}
        return web.json_response({"candidates": [candidate], "usageMetadata": usage})


def _is_size(size: str) -> bool:
    if not re.fullmatch(r"\d+x\d+", size):
        return size == "auto"
    short, long = sorted(map(int, size.split("x")))
    return not (short % 16 or long % 16) and long <= min(3840, 3 * short) and 655_360 <= short * long <= 8_294_400


def _refusal(http_status: int, message: str, **more: Any) -> web.Response:
    return web.json_response({"error": {"message": message, **more}}, status=http_status)
