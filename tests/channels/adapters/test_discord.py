import json

import pytest

from madang.channels.adapters.discord import DiscordSettings, manifest
from madang.channels.contract import Author, Destination, Peer, Place
from madang.channels.policy.pairing import Pairings
from madang.core.delivery import Outgoing
from madang.core.errors import MadangError
from madang.testing import eventually
from madang.testing.channels.contract import ChannelContract, disk_full_once
from madang.testing.channels.discord import FakeDiscord
from madang.testing.channels.discord_gateway import GUILD
from madang.testing.channels.rig import Rig

ROLE = "777000000000000001"
POST = "POST /channels/{channel}/messages"


class TestContract(ChannelContract):
    make_service = FakeDiscord


@pytest.fixture
async def discord(opened):
    return await opened(FakeDiscord())


@pytest.fixture
def rig(house, discord):
    return Rig(house, discord)


async def test_each_account_uses_its_own_api_root(rig, house):
    async with FakeDiscord() as second:
        other = Rig(house, second)
        rig.add()
        other.add("second")
        await rig.start()
        assert await rig.ask("one") == ["ack:one"]
        assert await other.ask("two", "second") == ["ack:two"]
        await house.stop()


async def test_a_role_admits_and_routes_also_for_what_was_said_while_down(rig, house, discord):
    discord.roles[discord.person("cat")] = [ROLE]
    by_role = {"agentId": "ops", "match": {"channel": "discord", "guildId": GUILD, "roles": [ROLE]}}
    house.configure(agents={"entries": {"main": {"default": True}, "ops": {}}}, bindings=[by_role])
    rig.add(agent="main", **discord.room_keys("lounge", roles=[ROLE]))
    await rig.start()
    await discord.say("default", "dan", "<<stranger>>", room="lounge", mention=True)
    assert await rig.ask("live", person="cat", room="lounge", mention=True) == ["ack:live"]
    await house.stop()
    await discord.say("default", "cat", "<<missed>>", room="lounge", mention=True)
    await rig.start()
    assert [each.text for each in await rig.sees("ack:missed", room="lounge")] == ["ack:live", "ack:missed"]
    assert (await house.explain())["agentId"] == "ops"
    assert "stranger" not in rig.model.requests[-1].text.replace("strangers", "")


async def test_a_thread_has_its_own_session_and_its_channels_persona(rig, house, discord):
    peer = {"kind": "channel", "id": discord.room("lounge")}
    binding = {"agentId": "ops", "match": {"channel": "discord", "peer": peer}}
    house.configure(agents={"entries": {"main": {"default": True}, "ops": {}}}, bindings=[binding])
    rig.add(agent="main", rooms=["lounge"])
    await rig.start()
    thread = await discord.open_thread("default", "bob", "lounge", "the root")
    await rig.ask("inside", room="lounge", thread=thread, mention=True)
    assert [each.thread for each in await discord.shown("default", room="lounge")] == [thread]
    assert (await house.explain())["sessionKey"] == f"agent:ops:discord:channel:{thread}"


async def test_a_long_thread_is_read_over_several_pages_with_its_root(rig, house, discord):
    rig.add(rooms=["lounge"])
    thread = await discord.open_thread("default", "bob", "lounge", "the-root")
    for number in range(250):
        await discord.say("default", "bob", f"line-{number}.", thread=thread)
    await rig.start()
    await rig.ask("sum", room="lounge", thread=thread, mention=True)
    seen = rig.model.requests[0].text
    assert seen.count("the-root") == 1
    assert all(seen.count(f"line-{number}.") == 1 for number in range(171, 250))


async def test_a_mention_behind_a_full_page_of_talk_is_found_after_downtime(rig, house, discord):
    rig.add(rooms=["lounge", "locked"])
    await rig.start()
    thread = await discord.open_thread("default", "bob", "lounge", "root")
    await rig.ask("up")
    await house.stop()
    await discord.say("default", "ann", "hidden", room="locked")
    discord.hidden.add(discord.room("locked"))
    await discord.say("default", "ann", "<<buried>>", thread=thread, mention=True)
    for _ in range(110):
        await discord.say("default", "bob", "talk", thread=thread)
    await discord.say("default", "bob", "<<first-dm>>")
    await rig.start()
    assert [each.thread for each in await rig.sees("ack:buried", room="lounge")] == [thread]
    await rig.sees("ack:first-dm", person="bob")


async def test_a_paired_person_who_was_not_lately_active_is_answered_after_downtime(rig, discord, house):
    rig.add()
    await rig.start()
    pairings = Pairings(house.services.store.records, house.services.clock)
    await pairings.approve(await pairings.request("discord", "default", Author(discord.person("eve")), ""))
    await house.stop()
    await discord.say("default", "eve", "<<missed>>")
    await rig.start()
    await rig.sees("ack:missed", person="eve")


async def test_the_bots_own_role_is_a_mention_and_people_are_named(rig, discord):
    rig.add(rooms=["lounge"])
    await rig.start()
    await rig.ask("r", text=f"<@&{discord.bot('default').role}> ask <@{discord.person('bob')}>", room="lounge")
    assert rig.model.requests[0].asked.endswith("\nask @bob <<r>>")


async def test_a_flapping_link_is_resumed_and_leaves_one_socket(rig, discord):
    rig.add()
    await rig.start()
    for number in range(3):
        await rig.ask(f"n{number}")
        await discord.drop_links()
    assert await rig.ask("last") == ["ack:n0", "ack:n1", "ack:n2", "ack:last"]
    assert (len(discord.called("identify")), len(discord.called("resume")), len(discord.sockets)) == (1, 3, 1)


async def test_a_session_that_cannot_be_resumed_is_replaced_and_caught_up(rig, discord):
    rig.add()
    await rig.start()
    await rig.ask("before")
    discord.sessions.clear()
    await discord.drop_links()
    assert await rig.ask("between") == ["ack:before", "ack:between"]
    assert len(discord.called("identify")) == 2


async def test_an_event_that_could_not_be_stored_is_replayed(rig, discord, monkeypatch):
    rig.add()
    await rig.start()
    disk_full_once(monkeypatch)
    assert await rig.ask("kept") == ["ack:kept"]
    assert [resume["seq"] for resume in discord.called("resume")] == [2]  # READY and GUILD_CREATE


async def test_a_missing_intent_fails_once_with_the_fix(rig, discord):
    rig.add()
    discord.bot("default").may_read_content = False
    await rig.start()
    assert (await rig.reports("Message Content Intent"))["state"] == "failed"
    assert len(discord.called("identify")) == 1


async def test_the_last_sessions_of_the_day_are_not_spent(rig, house, discord):
    rig.add()
    discord.bot("default").sessions_left = 10
    await house.start()
    await rig.reports("only 10 connections left")
    assert discord.called("identify") == []


async def test_a_retry_carries_the_same_nonce_and_allows_no_mentions(rig, house, discord):
    rig.add(rooms=["lounge"])
    await rig.start()
    discord.fail_next("lost_reply")
    to = Destination("discord", "default", discord.room("lounge"), reply_to="404")
    await house.services.runtime.send("hello", to, Outgoing("hello"))
    await eventually(lambda: len(discord.called(POST)) == 2)
    first, second = discord.called(POST)
    assert first == second
    assert first["allowed_mentions"] == {"parse": []}
    assert [each.text for each in await discord.shown("default", room="lounge")] == ["hello"]


async def test_in_a_channel_only_the_owners_press_approves_and_each_press_is_acknowledged(rig, house, discord):
    house.configure(tools={"exec": {"mode": "ask"}})
    rig.add(rooms=["lounge"])
    await rig.start()
    await discord.say("default", "ann", '[[tool exec {"command": "touch made"}]] <<done>>', room="lounge", mention=True)
    (question,) = await rig.sees("touch made", room="lounge")
    await discord.press("default", "bob", question.id, "Allow once")
    await rig.sees(lambda each: each.id != question.id, room="lounge")
    assert not (house.workspace / "made").exists()
    await discord.press("default", "ann", question.id, "Allow once")
    await rig.sees("ack:done", room="lounge")
    assert (house.workspace / "made").exists()
    await eventually(lambda: not discord.unanswered_presses)


async def test_someone_reads_another_room_only_if_discord_would_let_them(rig, house, discord):
    rig.add(guilds={GUILD: {}})
    house.configure(tools={"trusted": [f"discord:{discord.person('bob')}"]})
    everyone_denied = {"id": GUILD, "type": 0, "allow": "0", "deny": str(1 << 10)}
    discord.channels[discord.room("staff")]["permission_overwrites"] = [everyone_denied]
    private = await discord.thread_from(await discord.say("default", "ann", "root", room="open"), private=True)
    for channel, words in [(discord.room("open"), "PUBLIC"), (discord.room("staff"), "STAFF"), (private, "PRIVATE")]:
        await discord.say("default", "ann", words, thread=channel)
    await rig.start()
    targets = (discord.room("open"), discord.room("staff"), private)
    reads = (json.dumps({"action": "read", "target": f"channel:{target}"}) for target in targets)
    await rig.ask("read", person="bob", text=" ".join(f"[[tool message {read}]]" for read in reads))
    public, staff, hidden = rig.model.requests[-1].tool_results
    assert "PUBLIC" in public
    assert "STAFF" not in staff
    assert "PRIVATE" not in hidden
    discord.thread_members.add((private, discord.person("bob")))
    await rig.ask("again", person="bob", text=f'[[tool message {{"action": "read", "target": "channel:{private}"}}]]')
    assert "PRIVATE" in rig.model.requests[-1].tool_results[-1]


@pytest.mark.parametrize(
    ("guilds", "name", "listed"),
    [
        ({"1": {}}, "any", True),
        ({"*": {}}, "any", True),
        ({"2": {}}, "any", False),
        ({"1": {"channels": {"10": {}}}}, "any", True),
        ({"1": {"channels": {"help": {}}}}, "help", True),
        ({"1": {"channels": {"help": {}}}}, "other", False),
        ({"1": {"channels": {"99": {}}}}, "99", False),
    ],
)
def test_which_threads_are_listed(guilds, name, listed):
    thread = Place("11", Peer("channel", "11"), parent=Peer("channel", "10"), guild="1", name=name)
    assert bool(manifest.rooms(DiscordSettings(guilds=guilds), thread)) == listed


def test_a_bare_id_could_be_either_and_is_refused():
    assert manifest.target("<@1>").peer == Peer("direct", "1")
    assert manifest.target("channel:1").peer == Peer("channel", "1")
    with pytest.raises(MadangError, match="user:<id>"):
        manifest.target("1")


async def test_the_last_of_many_admitted_people_is_answered_after_downtime(rig, discord, house):
    rig.add(allowFrom=[discord.person(f"p{number}") for number in range(60)])
    await rig.start()
    await house.stop()
    await discord.say("default", "p59", "<<missed>>")
    await rig.start()
    await rig.sees("ack:missed", person="p59")
