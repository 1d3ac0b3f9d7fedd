"""What the doctor, onboarding and `madang context` say of models and tools that fall short."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from madang.config.loading.loader import load_config
from madang.core.errors import MadangError
from madang.ops.doctor import examine
from madang.ops.onboard.model import OnboardingModel, adopt
from madang.testing import Reply
from madang.testing.ollama import FakeOllama
from madang.tools.mcp.shapes import STORED_TOOLS


async def findings(house):
    return {finding.id: finding for finding in (await examine(house.home, house.env)).findings}


async def counts_tools(house):
    return "tool_search" in str(await house.link.call("GET", "/api/context?view=detail"))


async def test_an_ollama_model_without_tools_is_named_and_has_none_counted(house):
    await house.start()
    assert await counts_tools(house)
    async with FakeOllama(capabilities=["completion"]) as ollama:
        house.configure(models={"providers": {"ollama": ollama.provider()}})
        house.configure(agents={"defaults": {"model": "ollama/gemma2:2b"}})
        await house.services.config.refresh()
        assert not await counts_tools(house)
        assert "ollama/gemma2:2b" in (await findings(house))["model.no-tools"].message


async def test_no_tools_are_counted_for_a_model_that_refused_them(house):
    house.model.script(Reply("model does not support tools", status=400))
    await house.start()
    await house.say("hi")
    assert not await counts_tools(house)


@pytest.mark.parametrize("capabilities", [["completion"], ["completion", "tools"]])
async def test_with_no_model_the_doctor_names_an_ollama_that_has_none_with_tools(house, capabilities):
    async def answer(_):
        return web.json_response({"data": [{"id": "gemma2:2b"}], "capabilities": capabilities})

    app = web.Application()
    app.add_routes([web.get("/v1/models", answer), web.post("/api/show", answer)])
    house.configure(agents={"defaults": {"model": None}})
    async with TestServer(app) as ollama:
        house.env["OLLAMA_HOST"] = str(ollama.make_url(""))
        fix = (await findings(house))["model.missing"].fix
    assert ("only gemma2:2b, which cannot call tools" in fix) == ("tools" not in capabilities)


async def test_onboardings_test_call_is_counted_and_held_to_the_budget(house):
    await adopt(load_config(house.home, house.env), "main", OnboardingModel("fake/other"), test=True)
    assert "fake/other" in (await house.cli("usage", "--json")).stdout
    house.configure(budget={"dailyTokens": 1})
    with pytest.raises(MadangError, match="dailyTokens"):
        await adopt(load_config(house.home, house.env), "main", OnboardingModel("fake/other"), test=True)
    assert len(house.model.requests) == 1


async def test_the_doctor_names_tools_that_are_left_out(house):
    house.model.script(Reply("Invalid schema for function 'ls': array schema missing items.", status=400))
    await house.start()
    await house.say("hi")
    house.configure(mcp={"servers": {"kitchen": {"command": "true"}}})
    broken = {"name": "stir", "description": "", "schema": "none"}
    await house.services.store.records.put(STORED_TOOLS, "main:kitchen", {"tools": [broken]})
    said = (await house.cli("doctor")).stdout
    assert "The tool ls is left out" in said
    assert "kitchen has a tool that is left out. kitchen__stir" in said
