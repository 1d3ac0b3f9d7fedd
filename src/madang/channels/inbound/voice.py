"""Turns a voice note into words through an OpenAI-compatible endpoint, within the agent's budget."""

import math
from collections.abc import Awaitable, Callable

import aiohttp

from madang.config.schema.channels import Transcription, TranscriptionCost
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.core.identity import Authority
from madang.models.prices import Price
from madang.spending.meter import BudgetError, SpendingMeter
from madang.system.http import Http
from madang.system.network import why_failed

_SECONDS = 120
_TOKENS_A_SECOND = 10  # how time is booked; with no price, 100,000 tokens are a dollar, so a minute is $0.006
_BYTES_A_SECOND = 2000  # 16 kbit/s: few recordings are leaner, so the length is guessed on the high side
# Given a file's name and bytes: its words, or None if no endpoint is set.
Hear = Callable[[str, bytes], Awaitable[str | None]]


class NotHeardError(MadangError):
    """Its text is for the sender."""


async def transcribe(
    config: Config, http: Http, meter: SpendingMeter, agent_id: str, authority: Authority, name: str, data: bytes
) -> str | None:
    endpoint = config.messages.transcription
    if not endpoint.base_url:
        return None
    estimate = math.ceil(len(data) / _BYTES_A_SECOND) * _TOKENS_A_SECOND
    try:
        async with meter.transcription(agent_id, endpoint.model, estimate, _price(endpoint.cost), authority) as billed:
            try:
                answer = await _ask(http, endpoint.base_url, endpoint, name, data)
            except (TimeoutError, ValueError, aiohttp.ContentTypeError):  # it was not turned away, so it may be billed
                billed(0)
                raise
            billed(*_tokens_in(answer))
        return str(answer["text"]).strip()
    except BudgetError:  # its own text gives the amounts, and the sender may be a guest
        raise NotHeardError(
            "The voice note was not transcribed, because a spending cap is reached. The owner can see it with /usage."
        ) from None
    except (aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError) as error:
        cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else why_failed(error)
        raise NotHeardError(f"The voice note was not transcribed ({cause}). Check messages.transcription.") from None


async def _ask(http: Http, base_url: str, endpoint: Transcription, name: str, data: bytes) -> Json:
    form = aiohttp.FormData({"model": endpoint.model, **({"language": endpoint.language} if endpoint.language else {})})
    form.add_field("file", data, filename=name if "." in name else f"{name}.ogg")
    headers = {"Authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}
    url = f"{base_url.rstrip('/')}/audio/transcriptions"
    timeout = aiohttp.ClientTimeout(total=_SECONDS)
    async with http().post(url, data=form, headers=headers, timeout=timeout, raise_for_status=True) as response:
        answer: Json = await response.json()
        return answer


def _price(cost: TranscriptionCost | None) -> Price | None:
    return Price(cost.input + cost.per_minute * 1e6 / (60 * _TOKENS_A_SECOND), cost.output) if cost else None


def _tokens_in(answer: object) -> tuple[int, int]:
    """Those of the audio and of the transcript. Some models bill tokens, and others seconds. 0 if it gives neither."""
    match answer:
        case {"usage": {"input_tokens": int(heard), "output_tokens": int(made)}} if 0 < heard < 1e9 and 0 <= made < 1e9:
            return heard, made
        case {"usage": {"total_tokens": int(tokens)}} if 0 < tokens < 1e9:
            return tokens, 0
        case {"usage": {"seconds": int(seconds) | float(seconds)}} if 0 < seconds < 1e6:
            return math.ceil(seconds * _TOKENS_A_SECOND), 0
    return 0, 0
