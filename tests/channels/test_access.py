import json
import re
from dataclasses import replace

import pytest

from madang.channels.contract import Author, Peer, Place
from madang.channels.outbound.targets import owner_destinations, resolve_target
from madang.channels.policy.access import Rules
from madang.channels.policy.pairing import Pairings
from madang.channels.policy.settings import configured
from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.core.errors import MadangError, NotFoundError
from madang.core.identity import Destination
from madang.store import open_store
from madang.testing.clock import FakeClock

DM = Place("7", Peer("direct", "7"))
ROOM = Place("-1", Peer("group", "-1"))
PERSON = Author("7", name="8", username="8")
SLACK = {"botToken": "xoxb-a", "appToken": "xapp-a"}


@pytest.fixture
def config_of(tmp_path):
    def load(env=None, **keys):
        (tmp_path / "madang.json").write_text(json.dumps(keys))
        return load_config(Home(tmp_path, tmp_path / "madang.json"), {"HOME": str(tmp_path), **(env or {})})

    return load


@pytest.mark.parametrize(
    ("place", "keys", "admitted"),
    [
        (DM, {}, False),
        (DM, {"allowFrom": [7]}, True),
        (DM, {"dmPolicy": "allowlist", "allowFrom": ["tg:7"]}, True),
        (DM, {"dmPolicy": "allowlist", "allowFrom": ["8"]}, False),
        (DM, {"dmPolicy": "allowlist", "allowFrom": ["accessGroup:family"]}, True),
        (DM, {"dmPolicy": "allowlist", "allowFrom": ["accessGroup:other", "accessGroup:none"]}, False),
        (DM, {"dmPolicy": "open"}, False),
        (DM, {"dmPolicy": "open", "allowFrom": ["*"]}, True),
        (DM, {"dmPolicy": "disabled", "allowFrom": ["*"]}, False),
        (DM, {"dm": {"enabled": False}, "allowFrom": ["*"]}, False),
        (ROOM, {"allowFrom": ["7"]}, False),
        (ROOM, {"groups": {"-1": {}}}, True),
        (ROOM, {"groups": {"*": {}}}, False),
        (ROOM, {"groups": {"*": {}}, "allowFrom": ["7"]}, True),
        (ROOM, {"groups": {"-1": {}}, "allowFrom": ["8"]}, False),
        (ROOM, {"groups": {"-1": {}}, "allowFrom": ["7"], "groupAllowFrom": ["8"]}, False),
        (ROOM, {"groups": {"-1": {"allowFrom": ["7"]}, "*": {"users": ["8"]}}, "groupAllowFrom": ["8"]}, True),
        (ROOM, {"groups": {"-1": {"enabled": False}, "*": {}}, "groupAllowFrom": ["*"]}, False),
        (ROOM, {"groups": {"-1": {"toolsBySender": {"7": {"deny": ["exec"]}}}}}, False),
        (ROOM, {"groupPolicy": "open"}, True),
        (ROOM, {"groupPolicy": "open", "groups": {"-1": {"users": ["8"]}}}, False),
        (ROOM, {"groupPolicy": "disabled", "groups": {"-1": {}}}, False),
    ],
)
def test_who_is_admitted(config_of, place, keys, admitted):
    groups = {"family": {"members": {"telegram": ["7"]}}, "other": {"members": {"discord": ["7"]}}}
    config = config_of(channels={"telegram": keys}, accessGroups=groups, commands={"ownerAllowFrom": ["telegram:1"]})
    rules = Rules(configured(config)["telegram:default"], place)
    assert (not (rules.closed() or rules.refusal(PERSON))) == admitted


def test_an_id_that_anyone_could_claim_gets_neither_its_rights_nor_its_session(config_of):
    account = configured(config_of(channels={"telegram": {"allowFrom": ["7"]}}))["telegram:default"]
    rules, claimed = Rules(account, DM), replace(PERSON, verified=False)
    assert rules.authority(PERSON).owner
    assert not rules.authority(claimed).owner
    assert rules.refusal(claimed)
    assert account.route(rules.place_for(claimed)).session != account.route(rules.place_for(PERSON)).session


@pytest.mark.parametrize(
    ("channel", "written", "id", "owner"),
    [
        ("whatsapp", "82 10-1234-5678", "+821012345678", True),
        ("signal", "0A1B2C3D-0000-4000-8000-000000000001", "uuid:0a1b2c3d-0000-4000-8000-000000000001", True),
        ("email", "mailto:Kim@example.org", "kim@example.org", True),
        ("irc", "account:Kim", "account:kim", True),
        ("irc", "account:kim", "account:\N{KELVIN SIGN}im", False),
    ],
)
def test_an_owner_is_known_in_each_spelling_and_a_look_alike_is_not(config_of, channel, written, id, owner):
    for commands in ({}, {"ownerAllowFrom": [f"{channel}:{written}"]}):
        config = config_of(channels={channel: {"allowFrom": [written]}}, commands=commands)
        rules = Rules(configured(config)[f"{channel}:default"], Place(id, Peer("direct", id)))
        assert (rules.authority(Author(id)).owner, not rules.refusal(Author(id))) == (owner, owner)


def test_an_owners_namesake_on_another_irc_network_is_refused_and_is_sent_nothing(config_of):
    kim = Author("account:kim")
    others = {"twin": {"nick": "b"}, "far": {"host": "far.example", "nick": "c"}}
    others["listed"] = {"host": "third.example", "nick": "d", "allowFrom": [kim.id]}
    irc = {"host": "home.example", "nick": "a", "allowFrom": [kim.id], "accounts": others}
    agents = {"entries": {"main": {"default": True}, "coach": {}}}
    bindings = [{"agentId": "coach", "match": {"channel": "irc", "accountId": "far"}}]
    config = config_of(channels={"irc": irc}, agents=agents, bindings=bindings)
    rules = {it.id: Rules(it, Place(kim.id, Peer("direct", kim.id))) for it in configured(config).values()}
    assert [id for id, each in rules.items() if each.authority(kim).owner] == ["default", "twin", "listed"]
    assert "channels.irc.accounts.far.allowFrom" in rules["far"].refusal(kim, paired=True)
    assert [each.account for each in owner_destinations(config, "coach")] == ["default"]


def test_accounts_inherit_settings_but_never_credentials(config_of):
    slack = {"dmPolicy": "allowlist", "streaming": {"mode": "off"}, "appToken": "xapp-top"}
    slack["accounts"] = {"Work": {"streaming": {"intervalSeconds": 3}}}
    accounts = configured(config_of({"SLACK_BOT_TOKEN": "xoxb-env"}, channels={"slack": slack}))
    top, work = accounts["slack:default"].settings, accounts["slack:work"].settings
    assert (top.bot_token, top.app_token, work.bot_token, work.app_token) == ("xoxb-env", "xapp-top", None, None)
    assert (work.dm_policy, work.streaming.mode, work.streaming.interval_seconds) == ("allowlist", "off", 3)
    with pytest.raises(MadangError, match=r"channels\.slack\.accounts\.Work\.botToken"):
        accounts["slack:work"].check()


def test_an_account_whose_variable_is_unset_is_reported_and_not_forgotten(config_of):
    config = config_of(channels={"telegram": {"botToken": "${UNSET}", "accounts": {"second": {"botToken": "1:a"}}}})
    with pytest.raises(MadangError, match="UNSET is not set"):
        configured(config)["telegram:default"].check()


def test_targets_prefer_the_agents_own_account_and_name_their_audience(config_of):
    config = config_of(
        agents={"entries": {"main": {"default": True}, "coach": {}}},
        bindings=[{"agentId": "coach", "match": {"channel": "slack", "accountId": "coach"}}],
        channels={
            "slack": {**SLACK, "accounts": {"coach": {"botToken": "b2", "appToken": "a2"}}},
            "kakao": {"secret": "s"},
        },
        commands={"ownerAllowFrom": ["kakao:k", "slack:U1"]},
    )
    room = resolve_target(config, "slack:channel:C1:thread:1.2", agent_id="coach")
    assert (room.destination, room.audience) == (Destination("slack", "coach", "C1", "1.2"), "room:slack:C1")
    audiences = [resolve_target(config, to, channel="slack").audience for to in ("user:U1", "<@U2>")]
    assert audiences == ["owner", "person:slack:U2"]
    assert [each.lane for each in owner_destinations(config, "coach")] == ["slack:coach:user:U1:", "kakao:default:k:"]
    for arguments, advice in [
        ({"to": "user:U1"}, "Name the channel"),
        ({"to": "slack:#general"}, "channel:C123"),
        ({"to": "1", "channel": "telegram"}, "channels add telegram"),
        ({"to": "1", "channel": "pigeon"}, "The channels are"),
        ({"to": "slack:U1", "account": "nope"}, "default, coach"),
    ]:
        with pytest.raises(MadangError, match=advice):
            resolve_target(config, **arguments)


async def test_codes_expire_and_at_most_three_wait(config_of):
    async with open_store(config_of()) as store:
        pairings = Pairings(store.records, clock := FakeClock())
        first, *others = [await pairings.request("slack", "a", Author(id), "chat") for id in "12341"]
        assert others[2:] == [None, first]
        clock.advance(3601)
        with pytest.raises(NotFoundError):
            await pairings.find(first.code)
        late = await pairings.request("slack", "a", Author("4"), "chat")
        await pairings.approve(await pairings.find(late.code.lower()))
        assert await pairings.is_paired("slack:a", "4")
        assert not await pairings.is_paired("slack:b", "4")


async def test_pairing_from_the_terminal_makes_the_first_person_the_owner_and_opens_no_room(on_slack):
    rig, house, slack = on_slack, on_slack.house, on_slack.service
    house.configure(commands=None, channels={"slack": {"accounts": {"default": {"allowFrom": None}}}})
    rig.add(groupAllowFrom=["U0"])
    house.configure(commands=None)
    await rig.start()
    for person in ("ann", "ann", "bob"):
        await slack.say("default", person, "words before approval")
    await rig.unanswered(3)
    (notice,) = await rig.sees("pairing code")
    codes = {each["name"]: each["code"] for each in (await house.cli("pairing", "list", "--json")).json}
    assert re.search(f"madang pairing approve slack {codes['ann']}", notice.text)
    assert (await house.cli("pairing", "approve", "slack", codes["ann"], "--json")).json["owner"]
    assert not (await house.cli("pairing", "approve", codes["bob"], "--json")).json["owner"]

    for person, session in (("ann", "agent:main:main"), ("bob", f"agent:main:slack:direct:{slack.person('bob')}")):
        await rig.ask("paired", person=person)
        assert (await house.explain())["sessionKey"] == session.lower()
    assert not any("before approval" in request.text for request in rig.model.requests)
    await slack.say("default", "bob", "hello", room="lounge", mention=True)
    assert "groupAllowFrom" in (await rig.unanswered(4))[0]["reason"]

    assert (await house.cli("pairing", "revoke", "slack", slack.person("bob"))).code == 0
    await slack.say("default", "bob", "still here?")
    assert "not paired" in (await rig.unanswered(5))[0]["reason"]


async def test_text_commands_that_are_switched_off_are_left_to_owners(on_slack):
    on_slack.house.configure(commands={"text": False})
    await on_slack.start()
    await on_slack.service.say("default", "bob", "/status", room="lounge")
    await on_slack.sees("Only the owner can use /status", room="lounge")


async def test_chat_commands_check_who_sent_them(on_slack):
    rig = on_slack
    rig.house.configure(commands={"allowFrom": {"slack": []}})
    await rig.start()
    await rig.service.say("default", "bob", "/status", room="lounge")
    await rig.sees("You may not use chat commands", room="lounge")
    await rig.service.slash("default", "ann", "status")
    await rig.sees("agent:main:main")
    assert not rig.model.requests


async def test_a_rooms_prompt_and_tool_limits_go_with_its_messages(on_slack):
    rig = on_slack
    rig.add(channels={"#lounge": {"systemPrompt": "Speak like a pirate.", "tools": {"deny": ["write"]}}})
    await rig.start()
    await rig.ask("room", room="lounge", mention=True)
    (input,) = await rig.house.services.store.runs.inputs((await rig.house.explain())["runId"])
    assert "Speak like a pirate." in rig.model.requests[0].system
    assert input.authority.limits[0].deny == ("write",)
    assert input.authority.audience == f"room:slack:{rig.service.workspace.room('lounge')}"


def test_guests_with_one_id_on_two_irc_networks_share_neither_session_nor_memory(config_of):
    lee = Author("account:lee")
    others = {"twin": {"nick": "b"}, "far": {"host": "far.example", "nick": "c"}}
    irc = {"host": "home.example", "nick": "a", "allowFrom": ["*"], "accounts": others}
    config, place = config_of(channels={"irc": irc}), Place(lee.id, Peer("direct", lee.id))
    accounts = configured(config).values()
    assert [each.route(place).session.rest for each in accounts] == [
        "irc:direct:account:lee",
        "irc:direct:account:lee",
        "irc:far:direct:account:lee",
    ]
    audiences = [Rules(each, place).authority(lee).audience for each in accounts]
    assert audiences == ["person:irc:account:lee", "person:irc:account:lee", "person:irc:account:lee@far.example"]
