"""Real Ollama and llama-server, each started once with SmolLM2."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from madang.core.events import TextDelta
from madang.core.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage, text_of
from madang.core.models import ModelError, ToolSpec
from madang.testing import eventually, needs
from tests.support.servers import model_servers
from tests.support.small_model import MARKS, REPO, converted, first_layer_only

pytestmark = MARKS
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = ToolSpec("weather", "The weather.", CITY)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    needs.tool("ollama/bin/ollama")
    needs.tool("llama/bin/llama-server")
    return converted(REPO, tmp_path_factory.mktemp("smol"))


@pytest.fixture(scope="module")
def ollama(weights, tmp_path_factory):
    thin = first_layer_only(tmp_path_factory.mktemp("thin"))
    models = {"smol": f"FROM {weights}", "thin": f"FROM {thin}", "narrow": f"FROM {thin}\nPARAMETER num_ctx 2048"}
    with model_servers.ollama(tmp_path_factory.mktemp("ollama"), **models) as url:
        yield url


@pytest.fixture(scope="module")
def llama_server(weights, tmp_path_factory):
    with model_servers.llama_server(tmp_path_factory.mktemp("llama"), weights) as url:
        yield url


@pytest.fixture
async def rig(rig, ollama, llama_server):
    async def loaded():
        async with rig.http().get(f"{llama_server}/health") as response:
            return response.ok

    await eventually(loaded)
    providers = {
        "ollama": {"baseUrl": f"{ollama}/v1", "api": "openai-completions"},  # as first run used to write it
        "study": {"baseUrl": f"{ollama}/v1"},
        "llama": {"baseUrl": f"{llama_server}/v1"},
    }
    return rig.configure(providers=providers, defaults={"params": {"temperature": 0}})


def words(count):
    return "the dog " * (count // 2)


@pytest.mark.parametrize("model", ["ollama/smol", "llama/smol"])
async def test_a_tool_is_called_and_its_result_is_streamed_back(rig, model):
    history = []
    for city in ("Paris", "Tokyo", "Lima"):
        history += [
            f"Look up the weather in {city}.",
            AssistantMessage((ToolCall(city, "weather", {"city": city}),)),
            ToolResult(city, "weather", (Text("sunny"),)),
            AssistantMessage((Text(f"It is sunny in {city}."),)),
        ]
    history.append(UserMessage((Text("Look up the weather in Seoul."),)))
    options = {"model": model, "tools": [WEATHER], "max_tokens": 32}
    first = await rig.ask(*history, **options)
    [call] = first.calls
    assert (call.name, call.arguments) == ("weather", {"city": "Seoul"})
    second = await rig.ask(*history, first, ToolResult(call.id, call.name, (Text("sunny"),)), **options)
    assert "sunny in Seoul" in text_of(second.content)
    assert sum(isinstance(event, TextDelta) for event in rig.events) > 1
    assert second.usage.prompt > first.usage.prompt  # what was cached is counted too
    assert second.usage.estimated == 0


@pytest.mark.parametrize("model", ["ollama/thin", "study/thin"])
async def test_ollama_reads_a_prompt_past_its_default_window_whole(rig, model):
    reply = await rig.ask(words(4400), model=model, max_tokens=2)
    assert reply.usage.prompt > 4400


@pytest.mark.parametrize("model", ["ollama/thin", "llama/smol"])
async def test_the_window_is_the_models_own_and_a_longer_prompt_is_refused(rig, model):
    with pytest.raises(ModelError) as raised:
        await rig.ask(words(9000), model=model)
    assert raised.value.kind == "overflow"
    assert raised.value.detail.startswith("HTTP 400")
    assert rig.pool.find("main", model).context_window == 8192


async def test_a_cut_is_caught_behind_a_proxy_that_has_only_ollamas_v1(rig, ollama):

    async def forward(request):
        async with rig.http().post(ollama + request.path, json=await request.json()) as response:
            return web.Response(body=await response.read(), status=response.status)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", forward)
    async with TestServer(app) as proxy:
        rig.configure(provider={"baseUrl": str(proxy.make_url("/v1"))})
        with pytest.raises(ModelError, match="read only 2,048"):
            await rig.ask(words(9000), model="fake/narrow", max_tokens=2)
    assert rig.pool.find("main", "fake/narrow").context_window == 2048


async def test_ollamas_refusals_are_understood(rig):
    reply = await rig.ask(model="ollama/thin", thinking="high", max_tokens=2)
    assert reply.stop == "length"
    assert "refused this thinking level" in rig.notices[0]
    with pytest.raises(ModelError, match="ollama pull absent"):
        await rig.ask(model="ollama/absent")
