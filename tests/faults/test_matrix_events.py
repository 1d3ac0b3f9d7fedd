"""What a homeserver sends, with a wrong value in one place. MADANG_TEST_EXAMPLES=300 looks harder."""

import asyncio
import json
import os
import time

import pytest
from aiohttp import web

from madang.channels.adapters.matrix.events import value_at
from madang.store.channel_log import ChannelLog
from madang.testing.channels.loopback import LoopbackService
from madang.testing.channels.rig import Rig
from madang.testing.household import eventually

EXAMPLES = int(os.environ.get("MADANG_TEST_EXAMPLES", "16"))
BOT, ANN, BOB, ROOM = "@default:x.test", "@ann:x.test", "@bob:x.test", "!lounge:x.test"


def event(id, content, kind="m.room.message", **more):
    at = int(time.time() * 1000)
    return {"type": kind, "event_id": f"${id}", "sender": BOB, "origin_server_ts": at, "content": content, **more}


def said(id, body="Hm", **content):
    return event(id, {"msgtype": "m.text", "body": body, **content}, unsigned={"age": 5})


def member(user):
    return event("member", {"membership": "join", "displayname": "Name"}, "m.room.member", state_key=user)


def news(*events, **more):
    return {"rooms": {"join": {ROOM: {"timeline": {"events": list(events), **more}}}}}


def scene(number):
    """A sync, and the answers to the requests that follow from it. Its last event is the witness."""
    reply = {"m.relates_to": {"m.in_reply_to": {"event_id": "$old"}}, "m.mentions": {"user_ids": [BOT]}}
    sealed = event(f"sealed{number}", {"algorithm": "m.megolm.v1.aes-sha2", "ciphertext": "x"}, "m.room.encrypted")
    events = [member(BOT), sealed, said(f"reply{number}", "/status", **reply), said(f"witness{number}")]
    sync = news(*events, limited=True, prev_batch="gap")
    sync["rooms"] |= {
        "invite": {"!new:x.test": {"invite_state": {"events": [member(BOT)]}}},
        "leave": {"!a:x.test": {}},
    }
    sync |= {
        "to_device": {"events": [{"type": "m.room.encrypted", "sender": BOB, "content": {}}]},
        "device_lists": {"changed": [BOB]},
        "device_one_time_keys_count": {"signed_curve25519": 50},
    }
    events[0]["unsigned"] = {"prev_content": {"membership": "join"}}
    edit = event("edit", {"m.new_content": {"msgtype": "m.text", "body": "Newer"}})
    return {
        "sync": sync,
        "messages": {"chunk": [said(f"missed{number}")], "end": "gap"},
        "event": said("old") | {"unsigned": {"m.relations": {"m.replace": edit}}},
        "members": [member(ANN), member(BOB), member(BOT)],
    }


class Homeserver(LoopbackService):
    """Synapse would send none of this. As there, a sync comes again until the client moves past it."""

    channel = "matrix"

    def __init__(self):
        super().__init__()
        self.scenes, self.current, self.asked_since = [], scene(0), []
        self._more = asyncio.Event()
        self.app.router.add_route("*", "/_matrix/client/v3/{path:.*}", self._answer)

    def account(self, _):
        return {"homeserver": self.url, "accessToken": "syt_0123456789", "groups": {ROOM: {}}}

    def person(self, name):
        return f"@{name}:x.test"

    async def play(self, *scenes):
        """Returns once the client has moved past them."""
        self.scenes += scenes
        self._more.set()
        await eventually(lambda: str(len(self.scenes)) in self.asked_since)

    async def _sync(self, query):
        self.asked_since.append(query.get("since"))
        at = int(query.get("since", 0))
        while at == len(self.scenes) and query["timeout"] != "0":
            self._more.clear()
            await self._more.wait()
        if at == len(self.scenes):
            return {"next_batch": str(at)}
        self.current = {**scene(0), **self.scenes[at]}
        sync = self.current["sync"] if isinstance(self.current["sync"], dict) else {}
        return {**sync, "next_batch": self.scenes[at].pop("token", str(at + 1))}

    async def _answer(self, request):
        match request.match_info["path"].split("/"):
            case ["sync"]:
                answer = await self._sync(request.query)
            case ["account", "whoami"]:
                answer = {"user_id": BOT, "device_id": "D"}
            case ["rooms", _, "members"]:
                answer = {"chunk": members if isinstance(members := self.current["members"], list) else []}
            case ["rooms", _, "messages"] if request.query.get("from") != "gap":
                return web.json_response({"errcode": "M_INVALID_PARAM"}, status=400)
            case ["rooms", _, "messages" | "event" as what, *_]:
                answer = self.current[what] if isinstance(self.current[what], dict) else {}
            case ["rooms", _, "state", *_]:
                return web.json_response({"errcode": "M_NOT_FOUND"}, status=404)
            case ["rooms", _, "send", _, key]:
                self.ever_shown.append((await request.json()).get("body"))
                answer = {"event_id": f"${key}"}
            case _:
                answer = {"one_time_key_counts": {"signed_curve25519": 50}}
        text = json.dumps(answer).replace('"DEEP"', "[" * 5000 + "]" * 5000).replace('"LONG"', "9" * 5000)
        return web.Response(text=text)


@pytest.fixture
async def server(house):
    async with Homeserver() as server:
        yield server
        await house.stop()


async def start(house, server, **keys):
    (rig := Rig(house, server)).add(**{"encryption": False, "streaming": "off", **keys})
    await rig.start()
    return rig


async def is_stored(house, id):
    return id in await ChannelLog(house.services.store.db, house.services.clock).get("matrix:default", ROOM, id)


async def answers(server, tag, **content):
    await server.play({"sync": news(said(tag, f"{BOT} <<{tag}>>", **content))})
    await eventually(lambda: f"ack:{tag}" in server.ever_shown)


@pytest.mark.parametrize("encryption", [False, True])
async def test_a_damaged_event_holds_up_neither_the_sync_nor_its_neighbour(house, server, damage, caplog, encryption):
    await start(house, server, encryption=encryption)
    for number in range(1, 1 + EXAMPLES * (1 if encryption else 2)):
        sound = scene(number)
        await server.play(damaged := damage(sound))
        events = value_at(damaged, "sync", "rooms", "join", ROOM, "timeline", "events")
        if isinstance(events, list) and sound["sync"]["rooms"]["join"][ROOM]["timeline"]["events"][-1] in events:
            assert await is_stored(house, f"$witness{number}"), damaged
    await answers(server, "after")
    assert "reconnecting" not in caplog.text
    assert not [each for each in caplog.records if each.exc_info and each.name.startswith("madang")]


async def test_what_a_room_member_or_another_server_can_send_blocks_nothing(house, server, caplog):
    rig = await start(house, server)
    await answers(server, "deep", extra="DEEP", size="LONG", quoted='\\"' + "[" * 100)
    await server.play({"sync": {"rooms": {"invite": {"!new:x.test": {"invite_state": {"events": [7, None]}}}}}})
    await rig.reports("was not accepted")
    await server.play({"sync": news(said("aged") | {"unsigned": {"age": "old"}}, said("nameless") | {"sender": 7})})
    await rig.reports("could not be read")
    assert await is_stored(house, "$aged")
    assert "reconnecting" not in caplog.text


async def test_a_sync_without_a_token_is_asked_for_again(house, server):
    await start(house, server)
    await server.play({"sync": news(said("first")), "token": None})
    assert server.asked_since.count(None) == 1
    assert await is_stored(house, "$first")


async def test_a_room_with_an_unreadable_member_is_not_taken_for_a_direct_chat(house, server):
    rig = await start(house, server)
    sync = {"rooms": {"join": {"!three:x.test": {"timeline": {"events": [said("private")]}}}}}
    await server.play({"sync": sync, "members": [member(BOT), member(BOB), member(ANN) | {"content": 7}]})
    assert "not listed" in (await rig.unanswered())[0]["reason"]
