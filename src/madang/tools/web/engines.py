"""Search providers. Their addresses come from the owner's config, so the private-address guard does not apply."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlsplit

import aiohttp

from madang.config.schema.web_tools import Search
from madang.core.codec import storable
from madang.core.outside import mark_outside
from madang.core.tools import ToolError
from madang.system.charsets import decode_declared
from madang.system.html import convert_html
from madang.system.http import read_up_to
from madang.system.network import NetworkFault
from madang.tools.web.fetch import USER_AGENT

_KEY = "tools.web.search"
_MAX_BYTES = 2 << 20
_BRAVE_LANGUAGES = {"ja": "jp", "zh": "zh-hans", "pt": "pt-br"}
_DUCKDUCKGO_REGIONS = {"kr": "kr-kr", "jp": "jp-jp", "gb": "uk-en", "cn": "cn-zh", "tw": "tw-tzh", "br": "br-pt"}
_DUCKDUCKGO_REGIONS |= {code: f"{code}-en" for code in ("us", "ca", "au", "nz", "ie", "in", "sg")}


@dataclass(frozen=True, slots=True)
class SearchQuery:
    """A web search and its filters."""

    text: str
    count: int
    country: str = ""
    language: str = ""
    freshness: str = ""  # day, week, month or year


@dataclass(frozen=True, slots=True)
class _Hit:
    title: str
    url: str
    snippet: str
    date: str = ""


@dataclass(frozen=True, slots=True)
class SearchEngines:
    """Calls the configured search provider."""

    http: aiohttp.ClientSession
    settings: Search
    env: Mapping[str, str]

    async def search(self, query: SearchQuery) -> str:
        engines = {"brave": self._brave, "searxng": self._searxng, "duckduckgo": self._duckduckgo}
        usual = "brave" if self._brave_key else "searxng" if self._searxng_url else "duckduckgo"
        name = (self.settings.provider or usual).strip().lower()
        if name not in engines:
            raise ToolError(f"{_KEY}.provider is {name!r}, which Madang lacks. Set one of: {', '.join(engines)}.")
        try:
            async with asyncio.timeout(self.settings.timeout_seconds):
                hits = (await engines[name](query))[: query.count]
        except TimeoutError:
            raise ToolError(f"{name} did not answer in {self.settings.timeout_seconds:g} seconds.") from None
        except NetworkFault as fault:
            raise ToolError(f"Cannot reach {name}. {fault}") from None
        except aiohttp.ClientError as error:
            raise ToolError(f"Cannot reach {name}: {error}. Check the network and {_KEY}.baseUrl.") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ToolError(f"The answer is not one that {name} gives. Check {_KEY}.baseUrl.") from None
        if not hits:
            return f"{name} found nothing. Try other words."
        entries = (
            "\n".join(filter(None, (f"{number}. {hit.title[:300]}", hit.url[:2000], hit.date[:40], hit.snippet[:600])))
            for number, hit in enumerate(hits, 1)
        )
        return mark_outside("\n\n".join(entries), f"{name} search")

    @property
    def _brave_key(self) -> str:
        return self.settings.api_key or self.env.get("BRAVE_API_KEY", "")

    @property
    def _searxng_url(self) -> str:
        return self.settings.base_url or self.env.get("SEARXNG_BASE_URL", "")

    async def _brave(self, query: SearchQuery) -> list[_Hit]:
        if not self._brave_key:
            raise ToolError(f"Brave needs a key. Set {_KEY}.apiKey or BRAVE_API_KEY.")
        params = {
            "q": query.text,
            "count": str(query.count),
            "country": query.country.upper(),
            "search_lang": _BRAVE_LANGUAGES.get(query.language, query.language),
            "freshness": query.freshness and f"p{query.freshness[0]}",
        }
        url = f"{(self.settings.base_url or 'https://api.search.brave.com').rstrip('/')}/res/v1/web/search"
        headers = {"X-Subscription-Token": self._brave_key, "Accept": "application/json"}
        status, body = await self._ask("GET", url, params, headers)
        if status in (401, 403) or (status == 422 and "SUBSCRIPTION_TOKEN_INVALID" in body):
            raise ToolError(f"Brave refused the key. Check {_KEY}.apiKey or BRAVE_API_KEY.")
        _expect_success("Brave", status, body)
        return [
            _Hit(_plain(hit["title"]), str(hit["url"]), _plain(hit.get("description")), str(hit.get("age") or ""))
            for hit in (json.loads(body).get("web") or {}).get("results", ())
        ]

    async def _searxng(self, query: SearchQuery) -> list[_Hit]:
        if not self._searxng_url:
            raise ToolError(f"SearXNG needs an address. Set {_KEY}.baseUrl or SEARXNG_BASE_URL.")
        language = f"{query.language}-{query.country.upper()}" if query.language and query.country else query.language
        params = {"q": query.text, "format": "json", "language": language, "time_range": query.freshness}
        url = f"{self._searxng_url.rstrip('/').removesuffix('/search')}/search"
        status, body = await self._ask("GET", url, params, {})
        if status == 403:
            raise ToolError("SearXNG refused to answer in JSON. Add `json` to search.formats in its settings.yml.")
        _expect_success("SearXNG", status, body)
        answer = json.loads(body)
        if not answer["results"] and (failed := answer.get("unresponsive_engines")):
            raise ToolError(f"SearXNG found nothing, and some of its engines failed: {str(failed)[:300]}")
        return [
            _Hit(str(hit["title"]), str(hit["url"]), str(hit.get("content") or ""), str(hit.get("publishedDate") or ""))
            for hit in answer["results"]
        ]

    async def _duckduckgo(self, query: SearchQuery) -> list[_Hit]:
        country = query.country.lower()
        region = country and _DUCKDUCKGO_REGIONS.get(country, f"{country}-{query.language or country}")
        url = f"{(self.settings.base_url or 'https://html.duckduckgo.com').rstrip('/')}/html/"
        form = {"q": query.text, "kl": region, "df": query.freshness[:1]}
        status, body = await self._ask("POST", url, form, {})
        hits = await asyncio.to_thread(_duckduckgo_hits, body) if status == 200 else []
        if not hits and (status != 200 or "no-results" not in body):
            raise ToolError(
                f"DuckDuckGo gave no list of results (HTTP {status}); it turns away programs that ask often."
                f" Try later. The owner can set BRAVE_API_KEY, or a SearXNG address in {_KEY}.baseUrl."
            )
        return hits

    async def _ask(self, method: str, url: str, fields: dict[str, str], headers: dict[str, str]) -> tuple[int, str]:
        given = {name: value for name, value in fields.items() if value}
        sent: dict[str, Any] = {"params" if method == "GET" else "data": given}
        headers = {"User-Agent": USER_AGENT, **headers}
        # A redirect would carry the key to another host.
        async with self.http.request(method, url, headers=headers, allow_redirects=False, **sent) as response:
            body, _ = await read_up_to(response.content, _MAX_BYTES)
            return response.status, decode_declared(body, response.charset or "")


def _plain(html: object) -> str:
    return " ".join(convert_html(storable(str(html or "")[:4000]), markdown=False).text.split())


def _expect_success(name: str, status: int, body: str) -> None:
    if status == 429:
        raise ToolError(f"{name}'s rate limit or quota is used up (HTTP 429). Try later.")
    if status != 200:
        raise ToolError(f"{name} answered HTTP {status}.\n{mark_outside(_plain(body)[:400], name)}")


def _duckduckgo_hits(html: str) -> list[_Hit]:
    hits: list[_Hit] = []
    for link in convert_html(html, markdown=True, without=(".result--ad",)).links:
        text = " ".join(link.text.split())
        href = link.attr("href") or ""
        if link.has_class("result__a"):
            hits.append(_Hit(text, parse_qs(urlsplit(href).query).get("uddg", [href])[0], ""))
        elif link.has_class("result__snippet") and hits:
            hits[-1] = _Hit(hits[-1].title, hits[-1].url, text)
    return hits
