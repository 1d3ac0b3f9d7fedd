import shutil

import pyjson5

from madang.personas.checks import check_personas
from madang.testing import eventually
from madang.testing.backends import on_backend
from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.model_requests import ANTHROPIC
from tests.support import ROOT

EXAMPLES = ROOT / "examples"


def move_in(house, name, service):
    """The example as it is, with its variables filled in and each service's address pointing at a fake."""
    shutil.copytree(EXAMPLES / name, house.home.path, dirs_exist_ok=True)
    written = pyjson5.decode(house.home.config_file.read_text())
    values = {"ANTHROPIC_API_KEY": "fake-model-key", f"OWNER_{service.channel.upper()}_ID": service.person("ann")}
    for account in written["agents"]["entries"]:
        keys = service.account(account)
        values |= {f"{account.upper()}_{kind.upper()}_TOKEN": keys.get(f"{kind}Token") for kind in ("bot", "app")}
        written["channels"][service.channel]["accounts"][account]["apiRoot"] = keys["apiRoot"]
    names = [line[:-1] for line in (house.home.path / "env.example").read_text().split() if line.endswith("=")]
    (house.home.path / ".env").write_text("".join(f"{name}={values[name]}\n" for name in names))
    house.configure(written, models={"providers": {"anthropic": house.model.provider(ANTHROPIC)}})
    return Rig(house, service)


async def test_the_household_hands_work_over_and_keeps_its_schedules(house):
    async with FakeTelegram() as telegram:
        rig = move_in(house, "household", telegram)
        await rig.start()
        config, jobs = house.services.config.current, house.app.jobs
        assert (config.warnings, check_personas(config)) == ([], [])
        handoff = '[[tool sessions_send {"agentId": "pm", "message": "<<deadline>>", "timeoutSeconds": 0}]]'
        await rig.ask("idea", "thinker", text=f"요즘 불안해요 {handoff}")
        await rig.sees("ok", "thinker")
        assert "ack:deadline" in house.model.requests[-1].asked

        async def both():
            return len(await jobs.all()) == 2

        await eventually(both)
        await jobs.run("morning-briefing")
        await rig.sees("ok", "pm")
        briefing = house.model.requests[-1]
        assert "You keep Projects/ true" in briefing.system
        assert "불안" not in briefing.text
        await house.stop()


async def test_the_team_answers_on_three_backends(house):
    async with FakeSlack() as slack:
        rig = move_in(house, "team", slack)
        programs = {"coder": on_backend(house, "claude-cli"), "reviewer": on_backend(house, "acp")}
        house.configure(agents={"entries": programs})
        await rig.start()
        config = house.services.config.current
        assert (config.warnings, check_personas(config)) == ([], [])

        async def ended():
            return (await house.explain())["endedAt"]

        team = {
            "desk": ("native", "front desk"),
            "coder": ("claude-cli", "programmer"),
            "reviewer": ("acp/claude", "each fault"),
        }
        for bot, (backend, words) in team.items():
            await rig.ask(bot, bot)
            await eventually(ended)  # a preview shows the reply before the run's last commit
            assert (await house.explain())["layers"]["backend"] == backend
            assert any(words in each.system for each in house.model.requests if f"<<{bot}>>" in each.asked)
        handoff = (
            '[[tool mcp__gw__sessions_send {"agentId": "reviewer", "message": "<<look>>", "timeoutSeconds": 600}]]'
        )
        await rig.ask("done", "coder", text=handoff)
        result = [each for each in house.model.requests if each.tool_results][-1].tool_results[-1]
        assert "finished]\nack:look" in result
        await house.stop()
