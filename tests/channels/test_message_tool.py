import pytest

from madang.testing import Reply


@pytest.fixture
def on_slack(on_slack):
    """A guest has the tool only by a grant."""
    bob = f"channel:slack:{on_slack.service.person('bob')}"
    on_slack.house.configure(tools={"toolsBySender": {bob: {"alsoAllow": ["message"]}}})
    return on_slack


async def call(rig, person, arguments, **where):
    rig.model.script(Reply(calls=[("message", arguments)]))
    await rig.ask(f"call{len(rig.model.requests)}", person=person, **where)
    return rig.model.requests[-1].tool_results[-1]


async def test_reading_needs_a_listed_room_that_the_asker_is_in(on_slack):
    rig, slack, space = on_slack, on_slack.service, on_slack.service.workspace
    rig.add(channels={"#board": {}})
    for room in ("lounge", "board", "attic"):
        await slack.say("default", "ann", f"talk in {room}", room=room)
    await slack.say("default", "eve", "words of a stranger", room="lounge")
    thread = await slack.open_thread("default", "ann", "lounge", "a root")
    await slack.say("default", "ann", "deep in a thread", room="lounge", thread=thread)
    space.chats[space.room("board")].members = {slack.person("ann"), space.app("default").user}
    await rig.start()

    def read(room, **more):
        return {"action": "read", "target": f"channel:{space.room(room)}", **more}

    lounge = await call(rig, "bob", read("lounge"))
    assert "talk in lounge" in lounge
    assert "stranger" not in lounge
    assert "1 from people outside" in lounge
    assert "deep in a thread" in await call(rig, "bob", read("lounge", threadId=thread))
    assert "talk in board" in await call(rig, "ann", read("board"))
    assert "not in that room" in await call(rig, "bob", read("board"))
    assert "not listed" in await call(rig, "ann", read("attic"))


async def test_a_direct_chat_is_read_only_for_its_own_person_and_in_private(on_slack):
    rig = on_slack
    await rig.start()
    await rig.ask("private-of-bob", person="bob")
    read = {"action": "read", "target": f"user:{rig.service.person('bob')}"}
    assert "only for its own person" in await call(rig, "ann", read)
    assert "only for its own person" in await call(rig, "bob", read, room="lounge", mention=True)
    assert "private-of-bob" in await call(rig, "bob", read)


async def test_sending_is_bounded_by_policy_persona_and_asker(on_slack):
    rig, slack = on_slack, on_slack.service
    rig.house.configure(agents={"entries": {"main": {"default": True}, "coach": {}}})
    rig.add("coach", agent="coach")
    (outside := rig.house.folder / "outside.txt").write_text("not for sending")
    await rig.start()

    def send(person, **more):
        return {"action": "send", "message": "dinner at 7", "target": f"user:{slack.person(person)}", **more}

    assert await call(rig, "ann", send("bob")) == "Sent."
    assert [each.text for each in await slack.shown("default", person="bob")] == ["dinner at 7"]
    assert "out of reach" in await call(rig, "ann", send("eve"))
    assert "Only an owner" in await call(rig, "bob", send("ann"))
    assert "not yours" in await call(rig, "ann", send("bob", accountId="coach"))
    assert await call(rig, "bob", {"action": "send", "media": str(outside)}) != "Sent."
    assert "no such file" in await call(rig, "ann", send("bob", media="absent.txt"))
    rig.add(actions={"send": False})
    assert "switched off" in await call(rig, "ann", send("bob"))
    assert slack.ever_shown.count("dinner at 7") == 1
    assert not slack.workspace.files


async def test_a_reaction_goes_on_the_message_being_answered(on_slack):
    rig, space = on_slack, on_slack.service.workspace
    await rig.start()
    assert await call(rig, "bob", {"action": "react", "emoji": "👍"}, room="lounge", mention=True) == "Reacted."
    assert space.chats[space.room("lounge")].messages[0]["reactions"][0]["name"] in ("+1", "thumbsup")
