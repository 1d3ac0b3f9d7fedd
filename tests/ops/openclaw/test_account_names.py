"""Accounts whose names OpenClaw reads as another id."""

import json

import pytest

from madang.channels.policy.pairing import Pairings
from madang.channels.policy.settings import configured
from madang.config.loading.loader import load_config
from madang.core.clock import SystemClock
from madang.core.errors import MadangError
from madang.runtime.routing import MessageOrigin, route
from madang.store import open_store

AGENTS = {"entries": {"main": {"default": True}, "aide": {}, "coach": {}}}


def bots(*names, **keys):
    accounts = {name: {"botToken": f"{number}:token"} for number, name in enumerate(names, 1)}
    return {"telegram": {"accounts": accounts, **keys}}


def bound(**accounts):
    return [{"agentId": id, "match": {"channel": "telegram", "accountId": name}} for id, name in accounts.items()]


def who_answers(house):
    """For each bot that is on, by the number in its token: its id and its agent."""
    config = load_config(house.home, house.env)
    return {
        int(it.settings.bot_token[0]): (it.id, route(config, MessageOrigin("telegram", it.id)).session.agent)
        for it in configured(config).values()
        if it.settings.enabled
    }


async def test_accounts_that_shared_an_id_each_get_their_own_wherever_they_are_named(house, openclaw):
    heartbeat = {"defaults": {"heartbeat": {"target": "telegram", "to": "7", "accountId": "코치"}}}
    channels = bots("비서", "코치", "助手", botToken="9:token", defaultAccount="비서")
    openclaw.configure(
        {"agents": AGENTS | heartbeat, "channels": channels, "bindings": bound(coach="코치", aide=" 비서")}
    )
    file = openclaw.root / "openclaw.json"
    file.write_text("// mine\n" + file.read_text())
    delivery = {"mode": "announce", "channel": "telegram", "to": "7", "accountId": "코치"}
    job = {"id": "j", "name": "j", "agentId": "coach", "schedule": "0 7 * * *", "message": "hi", "delivery": delivery}
    openclaw.write("cron/jobs.json", {"jobs": [job]})

    notes = "\n".join((await openclaw.move()).notes)

    assert who_answers(house) == {9: ("default", "main"), 1: ("biseo", "aide"), 2: ("kochi", "coach")}
    config = load_config(house.home, house.env)
    assert config.channels["telegram"].default_account == "biseo"
    assert config.agents.defaults.heartbeat.account_id == "kochi"
    assert house.home.config_file.read_text().startswith("// mine")
    assert '"코치" is "kochi"' in notes
    assert "bindings[1].match.accountId" in notes
    assert "so it is off" in notes

    house.home.config_file.write_text(json.dumps(house.config | {"agents": AGENTS}))  # no bot is started
    await house.start()
    made = await house.app.jobs.get("openclaw:j")
    assert made.spec.delivery.account_id == "kochi"


async def test_an_account_keeps_the_id_and_the_senders_that_it_had_alone(house, openclaw):
    openclaw.configure({"agents": AGENTS, "channels": bots("비서", "work-코치"), "bindings": bound(aide="비서")})
    openclaw.write("credentials/telegram-default-allowFrom.json", {"allowFrom": ["11"]})
    openclaw.write("credentials/telegram-떠난봇-allowFrom.json", {"allowFrom": ["22"]})
    await openclaw.move()
    assert who_answers(house) == {1: ("default", "aide"), 2: ("work", "main")}
    async with open_store(load_config(house.home, house.env)) as store:
        pairings = Pairings(store.records, SystemClock())
        assert [await pairings.is_paired("telegram:default", id) for id in ("11", "22")] == [True, False]

    channels, bindings = bots("비서", "work-코치", "코치"), bound(aide="비서", coach="코치")
    openclaw.configure({"agents": AGENTS, "channels": channels, "bindings": bindings})
    await openclaw.move()
    assert who_answers(house) == {1: ("default", "aide"), 2: ("work", "main"), 3: ("kochi", "coach")}


async def test_no_account_gets_the_senders_of_another(house, openclaw):
    openclaw.configure({"channels": bots("비서", "코치", "biseo-둘")})
    openclaw.write("credentials/telegram-default-allowFrom.json", {"allowFrom": ["11"]})
    openclaw.write("credentials/telegram-biseo-allowFrom.json", {"allowFrom": ["22"]})
    report = await openclaw.move()
    assert who_answers(house)[3] == ("biseo", "main")
    assert "Several accounts shared that id" in str(report.to_json())
    async with open_store(load_config(house.home, house.env)) as store:
        pairings = Pairings(store.records, SystemClock())
        assert await pairings.is_paired("telegram:biseo", "22")
        assert not await pairings.is_paired("telegram:default", "11")


@pytest.mark.parametrize(("accounts", "named"), [(("비서", "코치"), "default"), (("비서",), "코치")])
async def test_a_binding_that_could_mean_another_bot_stops_the_import(house, openclaw, accounts, named):
    openclaw.configure({"agents": AGENTS, "channels": bots(*accounts), "bindings": bound(aide="비서", coach=named)})
    with pytest.raises(MadangError, match=r"bindings\[1\]") as refusal:
        await openclaw.move()
    assert "bindings[0]" not in str(refusal.value)
    assert not house.home.config_file.exists()
    await openclaw.move(without=["bindings[1]"])
    assert [agent for _, agent in who_answers(house).values()] == ["aide"]
