"""OpenAI's Images API, and Gemini's `generateContent` with an image model."""

import asyncio
import base64
import json
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

import aiohttp

from madang.core.codec import Json
from madang.core.messages import Usage
from madang.core.models import ModelError
from madang.imagegen.order import ImageOrder, MadeImages
from madang.models import failures
from madang.models.prices import Price
from madang.models.wire import Call
from madang.system.http import read_up_to
from madang.system.network import why_failed

_MAX_ANSWER_BYTES = 150 << 20
_REFERENCE_TOKENS = 6500  # the most that one picture counts for in a prompt
_STANDARD_SIZES = {"1024x1024": 1.0, "1536x1024": 1.5, "1024x1536": 2 / 3}
_MOST_PIXELS = 8_294_400
_OPENAI_TOKENS = {"low": 500, "medium": 2000}  # for a standard size; any other quality takes up to 7,100
_GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta"
_GEMINI_RATIOS = ("1:1", "2:3", "3:2", "3:4", "4:3", "4:5", "5:4", "9:16", "16:9", "21:9")
_GEMINI_TOKENS = 2600


@dataclass(frozen=True, slots=True)
class ImageWire:
    """One API for pictures."""

    ask: Callable[[Call, ImageOrder], Awaitable[MadeImages]]
    tokens: Callable[[ImageOrder], int]  # the most that one picture is billed as
    one_at_a_time: bool = False
    takes_options: bool = True

    def most(self, order: ImageOrder) -> Usage:
        prompt = len(order.prompt.encode()) // 2 + _REFERENCE_TOKENS * len(order.references)
        return Usage(prompt, order.count * self.tokens(order))


def image_price(model: str, listed: Price | None) -> Price | None:
    """Gemini is listed by its price for text. A GPT model that is too new for the list must still count for caps."""
    if "gemini" in model:
        flash = 30 if "2.5" in model or "lite" in model else 60
        return Price(listed.input if listed else 2, 120 if "pro" in model else flash)
    return listed or (Price(8, 30) if "gpt-image" in model else None)


async def _post(call: Call, url: str, headers: dict[str, str], **body: Any) -> Json:
    try:
        async with call.http().post(url, headers={**headers, **call.headers}, allow_redirects=False, **body) as got:
            raw, _ = await read_up_to(got.content, _MAX_ANSWER_BYTES)
    except aiohttp.ClientError as error:
        reached = not isinstance(error, aiohttp.ClientConnectorError)
        raise ModelError("malformed" if reached else "network", f"{call.model} failed: {why_failed(error)}.") from None
    if got.status >= 300:
        raise failures.from_response(call, got.status, raw[:20_000].decode(errors="replace"), got.headers)
    answer: Json = await asyncio.to_thread(json.loads, raw)
    return answer


async def _decoded(encoded: list[str]) -> list[bytes]:
    return await asyncio.to_thread(lambda: [base64.b64decode(each) for each in encoded])


async def _ask_openai(call: Call, order: ImageOrder) -> MadeImages:
    fields: Json = {"model": call.model.id, "prompt": order.prompt, "n": order.count, **order.options}
    if size := _openai_size(call.model.id, order):
        fields["size"] = size
    if "gpt-image" not in call.model.id:  # which refuses the field, and answers this way anyhow
        fields["response_format"] = "b64_json"
    headers = {"authorization": f"Bearer {call.key}"} if call.key else {}
    if order.references:
        form = aiohttp.FormData({name: str(value) for name, value in fields.items()})
        name = "image[]" if len(order.references) > 1 else "image"
        for number, (kind, data) in enumerate(order.references):
            form.add_field(name, data, content_type=kind, filename=f"{number}.{kind.removeprefix('image/')}")
        answer = await _post(call, f"{call.base_url}/images/edits", headers, data=form)
    else:
        answer = await _post(call, f"{call.base_url}/images/generations", headers, json=fields)
    used = answer.get("usage") or {}
    usage = Usage(int(used.get("input_tokens", 0)), int(used["output_tokens"])) if used.get("output_tokens") else None
    return MadeImages(await _decoded([each["b64_json"] for each in answer["data"]]), usage)


def _openai_size(model: str, order: ImageOrder) -> str:
    """GPT Image 2 and later take any size whose edges are multiples of 16. Other models take a few."""
    if order.size or not (order.aspect_ratio or order.resolution):
        return order.size
    ratio = min(max(order.ratio or 1, 1 / 2.9), 2.9)
    if "gpt-image" not in model or "gpt-image-1" in model:
        return min(_STANDARD_SIZES, key=lambda size: abs(math.log(_STANDARD_SIZES[size] / ratio)))
    longer = max(ratio, 1 / ratio)
    height = math.sqrt(min(order.pixels, _MOST_PIXELS, 3840**2 / longer) / ratio)
    return "x".join(str(int(edge + 0.01) // 16 * 16) for edge in (height * ratio, height))


def _openai_tokens(order: ImageOrder) -> int:
    scale = max(1, min(order.pixels, _MOST_PIXELS) / (1536 * 1024))
    return round(_OPENAI_TOKENS.get(order.options.get("quality", ""), 7100) * scale)


async def _ask_gemini(call: Call, order: ImageOrder) -> MadeImages:
    parts: list[Json] = [{"text": order.prompt}]
    parts += [
        {"inlineData": {"mimeType": kind, "data": base64.b64encode(data).decode()}} for kind, data in order.references
    ]
    shape = {}
    if ratio := order.ratio:
        shape["aspectRatio"] = min(_GEMINI_RATIOS, key=lambda each: abs(math.log(_ratio_of(order, each) / ratio)))
    if (order.resolution or order.pixels > 2e6) and "2.5" not in call.model.id:  # which has one resolution
        shape["imageSize"] = order.resolution or ("4K" if order.pixels > 5e6 else "2K")
    config = {"responseModalities": ["TEXT", "IMAGE"], **({"imageConfig": shape} if shape else {})}
    root = call.base_url.removesuffix("/openai") or _GEMINI_URL
    root = root if "/v1" in root else f"{root}/v1beta"
    body = {"contents": [{"role": "user", "parts": parts}], "generationConfig": config}
    url = f"{root}/models/{call.model.id}:generateContent"
    answer = await _post(call, url, {"x-goog-api-key": call.key} if call.key else {}, json=body)
    candidate = (answer.get("candidates") or [{}])[0]
    made = [part for part in candidate.get("content", {}).get("parts", ()) if not part.get("thought")]
    pictures = await _decoded([part["inlineData"]["data"] for part in made if "inlineData" in part])
    reason = answer.get("promptFeedback", {}).get("blockReason") or candidate.get("finishReason", "")
    remark = " ".join(filter(None, [*(part.get("text") for part in made), "" if pictures else f"({reason})"]))
    used = answer.get("usageMetadata") or {}
    # Thoughts cost a tenth of a picture's tokens or less, and are booked as that many.
    output = int(used.get("candidatesTokenCount", 0)) + int(used.get("thoughtsTokenCount", 0)) // 10
    return MadeImages(pictures, Usage(int(used.get("promptTokenCount", 0)), output) if used else None, remark)


def _ratio_of(order: ImageOrder, aspect_ratio: str) -> float:
    return replace(order, aspect_ratio=aspect_ratio).ratio or 1


OPENAI_IMAGES = ImageWire(_ask_openai, _openai_tokens)
GEMINI_IMAGES = ImageWire(_ask_gemini, lambda _: _GEMINI_TOKENS, one_at_a_time=True, takes_options=False)
