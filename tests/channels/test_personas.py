import html
import re

from madang.channels.inbound.account import STATUS_RECORDS
from madang.core.errors import StorageError
from madang.store.records import Records
from madang.testing import eventually
from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram

AGENTS = {"entries": {"main": {"default": True}, "coach": {"identity": {"name": "코치"}}}}


def with_personas(house):
    house.configure(agents=AGENTS)
    for agent in ("main", "coach"):
        house.write("SOUL.md", f"persona-{agent}", agent)

    def answer(request):
        (persona,) = re.findall(r"persona-\w+", request.system)
        return f"{persona} ack:{re.findall('<<(.+?)>>', request.asked)[-1]}"

    house.model.responder = answer


async def test_two_personas_on_two_services_keep_their_identities_everywhere(slack, house):
    async with FakeTelegram() as telegram:
        with_personas(house)
        rigs = [Rig(house, slack), Rig(house, telegram)]
        for rig in rigs:
            for agent in ("main", "coach"):
                rig.add(agent, agent=agent, rooms=["lounge"])
        await rigs[0].start()
        for rig in rigs:
            await rig.connected()
            thread = await rig.service.open_thread("main", "bob", "lounge", "plans")
            for agent in ("coach", "main"):
                direct = await rig.ask(f"secret-for-{agent}", agent)
                await rig.ask("room", agent, room="lounge", mention=True)
                public = await rig.ask("thread", agent, room="lounge", thread=thread, mention=True)
                assert direct == [f"persona-{agent} ack:secret-for-{agent}"]
                assert public == [f"persona-{agent} ack:room", f"persona-{agent} ack:thread"]
        for request in house.model.requests:
            other = "main" if "persona-coach" in request.system else "coach"
            assert f"secret-for-{other}" not in request.text
        assert len(house.model.requests) == 12
        await house.stop()


async def test_an_account_named_like_an_agent_does_not_start_until_it_is_bound(on_slack):
    rig = on_slack
    with_personas(rig.house)
    rig.add("coach")
    await rig.start()
    statuses = await rig.statuses()
    assert statuses["coach"]["state"] == "failed"
    assert 'agentId: "coach"' in statuses["coach"]["lastError"]
    assert "default agent" in statuses["default"]["warnings"][0]
    assert "coach" not in rig.service.links

    rig.add("coach", agent="coach")
    await rig.house.services.config.refresh()
    await eventually(lambda: rig.service.links.get("coach"))
    assert await rig.ask("hi", "coach") == ["persona-coach ack:hi"]


async def test_an_acp_binding_alone_never_leaves_the_bot_to_the_default_agent(on_slack):
    rig = on_slack
    with_personas(rig.house)
    rig.add("second")
    match = {"channel": "slack", "accountId": "second", "peer": {"kind": "direct", "id": rig.service.person("ann")}}
    rig.house.configure(bindings=[{"type": "acp", "agentId": "coach", "match": match}])
    await rig.start()
    await rig.service.say("second", "ann", "<<hi>>")
    await rig.sees(lambda _: True, "second")
    assert (await rig.house.explain())["agentId"] == "coach"
    assert not any("persona-main" in request.system for request in rig.model.requests)


async def test_private_memory_stays_out_of_rooms_and_guests_chats(on_slack):
    rig = on_slack
    rig.house.write("MEMORY.md", "The door code is plum-4721.")
    await rig.start()
    await rig.ask("owner", text="the safe opens with pear-9930")
    await rig.ask("room", room="lounge", mention=True)
    await rig.ask("guest", person="bob")
    known = [("plum-4721" in request.text, "pear-9930" in request.text) for request in rig.model.requests]
    assert known == [(True, True), (False, False), (False, False)]


async def test_a_name_with_a_korean_particle_calls_its_agent_alone(on_slack):
    rig = on_slack
    with_personas(rig.house)
    rig.add("coach", agent="coach", rooms=["lounge"])
    await rig.start()
    assert await rig.ask("run", "coach", text="코치야 오늘 뭐 하지", room="lounge") == ["persona-coach ack:run"]
    assert len(rig.model.requests) == 1
    assert "not mentioned" not in rig.model.requests[0].asked


async def test_a_token_pasted_into_two_accounts_starts_only_the_first(on_slack):
    rig = on_slack
    with_personas(rig.house)
    rig.add("coach", agent="coach", **rig.service.account("default"))
    await rig.start()
    assert (await rig.reports("the same as that of slack:default", "coach"))["state"] == "failed"
    assert await rig.ask("who") == ["persona-main ack:who"]
    assert rig.service.connections == 1


async def test_swapped_app_tokens_do_not_hand_one_persona_the_others_messages(on_slack):
    rig, slack = on_slack, on_slack.service
    with_personas(rig.house)
    rig.add(appToken=slack.account("coach")["appToken"])
    rig.add("coach", agent="coach", appToken=slack.account("default")["appToken"])
    await rig.start()
    for account in ("default", "coach"):
        assert (await rig.reports("different Slack apps", account))["state"] == "failed"


async def test_a_database_fault_at_start_does_not_let_an_unbound_account_through(on_slack, monkeypatch):
    rig, get, faults = on_slack, Records.get, [StorageError("The database is locked.")]

    async def failing_once(self, kind, key):
        if (kind, key) == (STATUS_RECORDS, "slack:coach") and faults:
            raise faults.pop()
        return await get(self, kind, key)

    monkeypatch.setattr(Records, "get", failing_once)
    with_personas(rig.house)
    rig.add("coach")
    records = (await rig.house.start()).store.records

    async def settled():
        state = (await records.all(STATUS_RECORDS)).get("slack:coach", {}).get("state")
        return state in ("ready", "failed") and state

    assert await eventually(settled) == "failed"
    assert not faults


async def test_two_bots_that_thank_each_other_are_stopped_until_a_person_speaks(on_slack):
    rig = on_slack
    rig.house.configure(agents=AGENTS)
    keys = {"allowBots": True, "groupAllowFrom": ["*"], "requireMention": False, "botLoopProtection": {"maxHops": 3}}
    rig.add(**keys)
    rig.add("coach", agent="coach", rooms=["lounge"], **keys)
    rig.model.responder = lambda _: "Thank you!"
    await rig.start()

    async def stopped(count):
        return sum("loop guard" in each["reason"] for each in await rig.unanswered()) >= count

    for round in (1, 2):
        await rig.service.say("default", "ann", "hello both", room="lounge")
        await eventually(lambda: stopped(2 * round))  # noqa: B023
        assert len(rig.model.requests) == 8 * round


async def test_a_burst_from_a_bot_starts_a_cooldown(on_slack):
    rig, space = on_slack, on_slack.service.workspace
    rig.add(allowBots=True, groupAllowFrom=["*"], requireMention=False, botLoopProtection={"maxEventsPerWindow": 2})
    await rig.start()
    for number in range(5):
        text = html.escape(f"/status <<{number}>>")
        space.add(space.room("lounge"), {"subtype": "bot_message", "bot_id": "B1", "text": text})
    assert all("loop guard" in each["reason"] for each in await rig.unanswered(3))
    assert [each.text for each in await rig.sees("ack:1", room="lounge")] == ["ack:0", "ack:1"]


async def test_under_one_personas_post_the_other_takes_over_and_a_persons_mention_changes_nothing(on_slack):
    rig, space = on_slack, on_slack.service.workspace
    rig.house.configure(agents=AGENTS)
    rig.add("coach", agent="coach", rooms=["lounge"])
    await rig.start()
    await rig.ask("root", room="lounge", mention=True)
    (root,) = await rig.sees("ack:root", room="lounge")
    where = {"room": "lounge", "thread": root.id}
    await rig.ask("a1", **where)
    await rig.service.say("coach", "ann", "<<b1>>", mention=True, **where)
    space.add(space.room("lounge"), {"user": space.user("ann"), "text": f"<@{space.user('bob')}> look"}, root.id)
    await rig.ask("b2", "coach", **where)
    await rig.service.say("default", "ann", "/whoami", **where)
    await rig.sees("an owner", "coach", room="lounge")
    assert await rig.ask("a2", mention=True, **where) == ["ack:root", "ack:a1", "ack:a2"]


async def test_the_name_of_a_persona_that_is_not_in_the_room_takes_no_thread_away(on_slack):
    rig, space = on_slack, on_slack.service.workspace
    rig.house.configure(agents=AGENTS)
    rig.add("coach", agent="coach", rooms=["lounge"])
    space.chats[space.room("lounge")].members = {space.app("default").user, space.user("ann")}
    await rig.start()
    where = {"room": "lounge", "thread": await rig.service.open_thread("default", "ann", "lounge", "plans")}
    await rig.ask("first", mention=True, **where)
    assert await rig.ask("second", text="코치가 그러던데", **where) == ["ack:first", "ack:second"]
