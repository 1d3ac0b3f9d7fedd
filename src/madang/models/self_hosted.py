"""What Ollama, LM Studio, llama.cpp and vLLM say of a model, each in its own place."""

import asyncio
import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp

from madang.core.codec import Json
from madang.models.providers import OLLAMA
from madang.models.wire import Call
from madang.system.http import read_up_to

_ASK_SECONDS = 5
_MAX_BYTES = 8 * 2**20
_OLLAMA_PORT = ":11434"
_LM_STUDIO_OWNER = "organization_owner"
_QUIRK_WITHOUT = {"vision": "no_images", "tools": "no_tools"}
_MODELFILE_WINDOW = re.compile(r"^num_ctx\s+(\d{1,9})\s*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ServerFacts:
    """What a server says of one model."""

    product: str = ""  # empty for a server that is none of the four
    window: int | None = None  # as loaded; on Ollama, what the model itself asks for
    longest: int | None = None  # on Ollama, what the model was trained on
    quirks: frozenset[str] = frozenset()


async def read_facts(call: Call) -> ServerFacts | None:
    """None if the server does not answer."""
    try:
        async with asyncio.timeout(_ASK_SECONDS):
            return await _facts(call)
    except (aiohttp.ClientError, OSError):
        return None
    except (AttributeError, LookupError, TypeError, ValueError):  # anything at all may be at the address
        return ServerFacts()


async def _facts(call: Call) -> ServerFacts:
    root = call.base_url.removesuffix("/v1")
    likely = OLLAMA in (call.api, call.model.provider) or urlsplit(root).netloc.endswith(_OLLAMA_PORT)
    if likely and (facts := await _ollama(call, root)).product:
        return facts
    rows = (await _ask(call, f"{call.base_url}/models")).get("data") or []
    if call.api == OLLAMA and not rows:
        return ServerFacts("Ollama")
    owners = {row.get("owned_by") for row in rows}
    if window := next((_count(row.get("max_model_len")) for row in rows if row.get("id") == call.model.id), None):
        return ServerFacts("vLLM", window)
    if "llamacpp" in owners:
        properties = await _ask(call, f"{root}/props?model={quote(call.model.id)}&autoload=false")
        return ServerFacts("llama.cpp", _count(properties.get("default_generation_settings", {}).get("n_ctx")))
    if _LM_STUDIO_OWNER in owners or call.model.provider == "lmstudio":
        rows = (await _ask(call, f"{root}/api/v0/models")).get("data") or []
        loaded = (row.get("loaded_context_length") for row in rows if row.get("id") == call.model.id)
        return ServerFacts("LM Studio", _count(next(loaded, None)))
    return await _ollama(call, root) if "library" in owners and not likely else ServerFacts()


async def _ollama(call: Call, root: str) -> ServerFacts:
    card = await _ask(call, f"{root}/api/show", {"model": call.model.id})
    if "details" not in card:
        return ServerFacts("Ollama" if "version" in await _ask(call, f"{root}/api/version") else "")
    about = card.get("model_info") or {}
    longest = _count(about.get(f"{about.get('general.architecture')}.context_length"))
    written = _MODELFILE_WINDOW.search(card.get("parameters") or "")
    window = int(written[1]) if written else None
    if card.get("remote_host") or call.model.id.endswith("cloud") or urlsplit(root).hostname == "ollama.com":
        window = longest  # it takes none of this machine's memory
    # Some of its engines drop an image without a word.
    able = card.get("capabilities") or _QUIRK_WITHOUT
    return ServerFacts(
        "Ollama", window, longest, frozenset(q for need, q in _QUIRK_WITHOUT.items() if need not in able)
    )


async def _ask(call: Call, url: str, body: Json | None = None) -> Any:
    headers = {**({"authorization": f"Bearer {call.key}"} if call.key else {}), **call.headers}
    method = "POST" if body else "GET"
    async with call.http().request(method, url, json=body, headers=headers, allow_redirects=False) as response:
        if response.status >= 500:  # as while llama.cpp loads its model
            response.raise_for_status()
        raw, _ = await read_up_to(response.content, _MAX_BYTES)
        return json.loads(raw) if response.status == 200 else {}


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and value > 1 else None
