"""A ChatGPT plan that paid in OpenClaw still pays after the move."""

import pytest


@pytest.mark.parametrize(("mode", "backend"), [("oauth", "cli"), ("api_key", "native")])
async def test_openai_models_stay_on_a_chatgpt_plan(house, openclaw, mode, backend):
    model = {"primary": "openai/gpt-5.5", "fallbacks": ["openai-codex/gpt-5.4", "openai/gpt-5.4"]}
    profile = {"provider": "openai", "mode": mode}
    openclaw.configure({"agents": {"defaults": {"model": model}}, "auth": {"profiles": {"openai:me": profile}}})
    login = {"type": "oauth", "provider": "openai-codex", "access": "PLAN-TOKEN"}
    openclaw.write("agents/main/agent/auth-profiles.json", {"profiles": {"me": login}})

    report = await openclaw.move()

    chain = (await house.start()).models.chain("main")
    assert [each.backend for each in chain] == [backend, "cli", backend]
    assert "codex login" in next(item["reason"] for item in report.skipped if item["kind"] == "login")


async def test_a_copilot_plan_runs_on_the_copilot_cli(house, openclaw):
    openclaw.configure({"agents": {"defaults": {"model": {"primary": "github-copilot/gpt-4.1"}}}})
    login = {"type": "token", "provider": "github-copilot", "token": "PLAN-TOKEN"}
    openclaw.write("agents/main/agent/auth-profiles.json", {"profiles": {"me": login}})

    report = await openclaw.move()

    [model] = (await house.start()).models.chain("main")
    assert (str(model), model.backend) == ("github-copilot/gpt-4.1", "cli")
    assert "copilot login" in next(item["reason"] for item in report.skipped if item["kind"] == "login")
