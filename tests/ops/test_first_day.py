"""The mistakes of a first day, made by someone who names things in Korean."""

import json
import shlex

import pytest

from madang.config.loading.loader import load_config
from madang.core.errors import MadangError
from madang.personas.checks import check_personas
from madang.skills.discovery import Scan, SkillRoot
from madang.testing import eventually
from madang.testing.channels.telegram import FakeTelegram

AGENTS = {"entries": {"main": {"default": True}, "work": {"name": "김비서"}}}


def loaded(house, **keys):
    house.configure(agents=AGENTS)
    house.configure(keys)
    return load_config(house.home, house.env)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"bindings": [{"agentId": "work", "match": {"channel": "irc", "accountId": "비서"}}]}, 'read as "default"'),
        ({"channels": {"telegram": {"accounts": {"비서1": {}}}}}, 'read as "1"'),
        ({"channels": {"telegram": {"defaultAccount": "비서"}}}, "defaultAccount is not valid"),
        ({"channels": {"telegram": {"accounts": {"my bot": {}, "My-Bot": {}}}}}, 'same id as "my bot"'),
    ],
)
def test_an_account_cannot_stand_for_another(house, keys, words):
    with pytest.raises(MadangError, match=words):
        loaded(house, **keys)


def test_a_name_in_place_of_an_id_is_pointed_out(house):
    spawner = {"entries": {"main": {"subagents": {"allowAgents": ["김비서"]}, "harness": "HARNESS.md"}}}
    config = loaded(house, agents=spawner, tools={"agentToAgent": {"allow": ["main", "김비서"]}})
    assert sum('the name of "work"' in warning for warning in config.warnings) == 2
    with pytest.raises(MadangError, match='the name of "work"'):
        config.agent("김비서")
    house.write("HARNESS.md", "---\nhandoff: 김비서\n---\n짧게 답한다.")
    assert any('"김비서", and there is no such agent' in finding.message for finding in check_personas(config))


def test_a_skill_saved_as_a_loose_file_is_named(tmp_path):
    for name in ("가계부.md", "README.md", "notes.txt"):
        (tmp_path / name).write_text("글", encoding="utf-8")
    (problem,) = Scan(SkillRoot("workspace", tmp_path)).problems
    assert "가계부/SKILL.md" in problem


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("channels add telegram --account 코치", 1, "cannot be an account's id"),
        ("route --channel slak", 0, 'Did you mean "slack"'),
        ("agents bind work telegram:work", 0, "channels add telegram --account work"),
        ("config set commands.ownerAllowFrom [telegram:1]", 1, "needs quotes"),
    ],
)
async def test_a_slip_on_the_command_line_is_named(house, line, code, words):
    loaded(house, channels={"telegram": {"enabled": False}})
    done = await house.cli(*line.split())
    assert (done.code, words in done.stderr) == (code, True), done.stderr


async def test_a_second_pairing_a_flows_question_and_the_status(house):
    async with FakeTelegram() as telegram:
        house.configure(channels={"telegram": telegram.account("default")}, commands={"ownerAllowFrom": ["slack:U1"]})
        house.write("flows/장보기.yaml", "steps:\n  - approve: 살까요?\n")
        await house.start()

        async def hear(words):
            async def found():
                return [each.text for each in await telegram.shown("default", person="me") if words in each.text]

            return (await eventually(found))[-1]

        await telegram.say("default", "me", "안녕")
        paired = await house.cli("pairing", "approve", (await hear("pairing code")).split()[-1])
        assert "guest" in paired.stdout
        *_, key, everyone = shlex.split(paired.stdout.splitlines()[-1])
        assert (key, json.loads(everyone)) == (
            "commands.ownerAllowFrom",
            ["slack:U1", f"telegram:{telegram.person('me')}"],
        )
        house.configure(commands={"ownerAllowFrom": json.loads(everyone)})

        await telegram.say("default", "me", "/flow 장보기")
        assert "within 1d" in await hear("살까요?")
        await telegram.say("default", "me", "/approve deny")
        assert "살까요?" in await hear("Nothing was answered")

        status = (await house.cli("status")).stdout
        assert "Account telegram:default: ready as default\n" in status
        assert "main waits to use flow" in status
        await house.stop()
