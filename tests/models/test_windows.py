"""The window that a server has loaded, and the one that a cut prompt shows."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from aiohttp import web

from madang.core.messages import AssistantMessage, Image, Text, Thinking, Usage, UserMessage
from madang.core.models import ModelError
from madang.ops.doctor.models import check_models
from madang.testing.model_server import FakeModelServer, Reply

LONG = "word " * 8000
KOREAN = "오늘 저녁에는 가족과 함께 마당에서 고기를 구워 먹기로 했습니다. " * 500


def lm_studio(**loaded):
    return {
        "/v1/models": {"data": [{"id": "m", "owned_by": "organization_owner"}]},
        "/api/v0/models": {"data": [{"id": "m", "max_context_length": 131_072, **loaded}]},
    }


VLLM = {"/v1/models": {"data": [{"id": "x", "max_model_len": 99}, {"id": "m", "max_model_len": 4096}]}}
LLAMA_CPP = {
    "/v1/models": {"data": [{"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131_072}}]},
    "/props": {"default_generation_settings": {"n_ctx": 4096}},
}


class PagedServer(FakeModelServer):
    def _routes(self):
        async def page(request):
            known = request.path in self.pages
            return web.json_response(self.pages[request.path]) if known else web.Response(status=404)

        return [web.get("/{path:.*}", page), web.post("/v1/chat/completions", self._complete)]


@asynccontextmanager
async def serving(rig, pages, **row):
    async with PagedServer() as server:
        server.pages = pages
        yield replace(rig, server=server).configure(provider={"models": [{"id": "m", **row}]})


async def window(rig):
    return (await rig.pool.fitted("main", rig.pool.chain("main")[0])).context_window


def cutting(tokens):
    return lambda request: Reply("from a part", usage=Usage(tokens, 1)) if request.tokens > tokens else None


@pytest.mark.parametrize("pages", [VLLM, LLAMA_CPP, lm_studio(state="loaded", loaded_context_length=4096)])
@pytest.mark.parametrize(("configured", "expected"), [(None, 4096), (32_000, 4096), (3000, 3000)])
async def test_the_loaded_window_is_read_and_bounds_the_reply(rig, pages, configured, expected):
    async with serving(rig, pages, contextWindow=configured) as rig:
        await rig.ask()
        assert await window(rig) == expected
        assert rig.last.body["max_tokens"] == expected // 4


async def test_a_model_that_lm_studio_loads_later_or_anew_is_followed(rig):
    async with serving(rig, lm_studio(state="not-loaded")) as rig:
        await rig.ask()
        rig.server.pages = lm_studio(state="loaded", loaded_context_length=4096)
        assert await window(rig) == 4096
        rig.server.pages = lm_studio(state="loaded", loaded_context_length=200_000)
        rig.clock.set(rig.clock.now() + 60)
        assert await window(rig) == 200_000


@pytest.mark.parametrize("listing", [[], {"data": [1]}, {"data": [{"id": "m", "max_model_len": "big"}]}])
async def test_a_listing_of_another_shape_changes_nothing(rig, listing):
    async with serving(rig, {"/v1/models": listing}) as rig:
        assert await window(rig) == 128_000


@pytest.mark.parametrize("text", [LONG, KOREAN])
async def test_an_answer_to_a_cut_prompt_is_an_overflow_and_teaches_the_window(rig, text):
    rig.server.responder = cutting(4096)
    with pytest.raises(ModelError, match="read only 4,096") as raised:
        await rig.ask(text)
    assert raised.value.kind == "overflow"
    assert await window(rig) == 4096
    assert len(rig.notices) == 1


async def test_a_learned_window_grows_when_the_server_reads_more(rig):
    rig.server.responder = cutting(2050)
    with pytest.raises(ModelError):
        await rig.ask(LONG)
    rig.server.script(Reply("ok", usage=Usage(4000, 1)))
    await rig.ask("word " * 3000)
    assert await window(rig) == 4000


@pytest.mark.parametrize(
    ("messages", "usage"),
    [
        ([LONG], Usage(1200, 1, cache_read=8000)),
        ([KOREAN], Usage(5500, 1)),  # a tokenizer made for Korean: under half of our estimate
        (["-" * 60_000 + " " * 60_000 + "."], Usage(1900, 1)),
        ([UserMessage((Image(media_type="image/png", data="aGk="),) * 15)], Usage(1300, 1)),
        (["hi", AssistantMessage((Thinking(LONG), Text("hello")), "fake/m"), "hi"], Usage(1100, 1)),
    ],
)
async def test_a_low_count_with_another_cause_passes(rig, messages, usage):
    rig.server.script(Reply("ok", usage=usage))
    await rig.ask(*messages)
    assert len(rig.server.requests) == 1


async def test_a_server_that_does_not_count_what_it_cached_is_asked_once_more_and_then_trusted(rig):
    rig.server.responder = lambda request: Reply("ok", usage=Usage(1500, 1)) if request.system[:3] == "You" else None
    assert (await rig.ask(LONG)).content == (Text("ok"),)
    await rig.ask(LONG)
    assert len(rig.server.requests) == 3
    assert await window(rig) == 128_000


async def test_a_price_lists_window_is_used_where_the_config_gives_none(rig):
    rig.configure(providers={"xai": rig.server.provider()}, defaults={"model": "xai/grok-4-fast-reasoning"})
    assumed = rig.pool.chain("main")[0].context_window
    assert await window(rig) > assumed


async def test_the_doctor_asks_no_server_for_a_window(rig):
    asked = []

    class Pages(dict):
        __contains__ = staticmethod(asked.append)

    async with serving(rig, Pages()) as rig:
        await check_models(rig.config, ["main"])
        assert asked == []
        await window(rig)
        assert asked == ["/v1/models"]
