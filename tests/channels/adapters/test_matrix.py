import asyncio
import io
import json
import sys

import nio
import pytest

from madang.channels.outbound.targets import resolve_target
from madang.core.delivery import Outgoing
from madang.extras import how_to_install
from madang.testing.channels.contract import PIXEL, QUICK_PREVIEWS, ChannelContract
from madang.testing.household import eventually
from madang.testing.model_replies import Reply
from tests.support.servers.matrix import PASSWORD, MatrixService
from tests.support.servers.synapse import Synapse

ENCRYPTED = {"initial_state": [{"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}]}
SEALED = {
    "algorithm": "m.megolm.v1.aes-sha2",
    "ciphertext": "x",
    "session_id": "s",
    "sender_key": "k",
    "device_id": "D",
}


@pytest.fixture(scope="module")
def server():
    with Synapse() as server:
        yield server


async def report(rig, to, text):
    target = resolve_target(rig.house.services.config.current, f"matrix:{to}")
    await rig.house.services.runtime.send(text, target.destination, Outgoing(text))


class TestMatrix(ChannelContract):
    @pytest.fixture
    def service(self, server):
        return MatrixService(server)

    async def test_an_encrypted_chat_carries_text_and_files_both_ways_across_a_restart(self, rig, tmp_path):
        matrix, bot = rig.service, rig.service.person("default")
        rig.add(encryption=True, accessToken="", userId=bot, password=PASSWORD, streaming="off")
        rig.house.write("plan.txt", "the secret plan")
        await rig.start()
        config = nio.AsyncClientConfig(store=nio.store.SqliteMemoryStore)
        ann, heard = nio.AsyncClient(matrix.server.url, config=config), []
        ann.restore_login(*(matrix.login("ann")[key] for key in ("user_id", "device_id", "access_token")))
        ann.add_event_callback(lambda _, event: heard.append(event), nio.Event)
        room = matrix.direct("default", "ann", **ENCRYPTED)

        async def write(body, **more):
            content = {"msgtype": "m.text", "body": body, **more}
            await ann.room_send(room, "m.room.message", content, ignore_unverified_devices=True)

        async def reads(body):
            async with asyncio.timeout(90):
                while not (found := [event for event in heard if getattr(event, "body", "") == body]):
                    await ann.sync(1000)
            assert found[0].decrypted
            return found[0]

        try:
            await ann.keys_upload()
            await matrix.joined("default", room)
            await ann.sync()
            upload, keys = await ann.upload(io.BytesIO(PIXEL), filesize=len(PIXEL), encrypt=True)
            await write("비밀 <<one>>", msgtype="m.image", filename="dot.png", file=keys | {"url": upload.content_uri})
            await reads("ack:one")
            assert "image/png" in json.dumps(rig.model.requests[0].body)
            await rig.house.stop()
            await write("<<two>>")
            rig.model.script(Reply(calls=[("message", {"action": "send", "media": "plan.txt"})]))
            await rig.start()
            file = await reads("plan.txt")
            sealed = (await ann.download(file.url)).body
            assert sealed != b"the secret plan"
            opened = nio.crypto.decrypt_attachment(sealed, file.key["k"], file.hashes["sha256"], file.iv)
            assert opened == b"the secret plan"
        finally:
            await ann.close()
        assert not any(matrix.ever_shown)
        known = matrix.call("ann", "POST", "keys/query", {"device_keys": {bot: []}})
        (device,) = known["device_keys"][bot].values()
        assert known["self_signing_keys"][bot]["keys"].keys() < device["signatures"][bot].keys()

    async def test_without_the_extra_the_room_and_the_status_say_so_and_nothing_goes_out_in_the_clear(
        self, rig, monkeypatch
    ):
        matrix = rig.service
        monkeypatch.setitem(sys.modules, "nio", None)
        monkeypatch.delitem(sys.modules, "madang.channels.adapters.matrix.encryption", raising=False)
        monkeypatch.delattr("madang.channels.adapters.matrix.encryption", raising=False)
        rig.house.configure(channels={"matrix": {"accounts": {"default": {"encryption": None}}}})
        await rig.start()
        room = matrix.direct("default", "ann", **ENCRYPTED)
        for _ in range(2):
            matrix.post("ann", room, SEALED, "m.room.encrypted")
        assert all("[matrix]" in each["reason"] for each in await rig.unanswered(2))
        await rig.reports(how_to_install("matrix"))
        await report(rig, matrix.person("ann"), "private report")
        await rig.reports("was not delivered")
        assert len(await rig.sees("The matrix extra is missing")) == 1

    async def test_a_message_whose_key_never_comes_is_reported(self, rig, monkeypatch):
        monkeypatch.setattr("madang.channels.adapters.matrix.sync.KEY_SECONDS", 0)
        rig.add(encryption=True)
        await rig.start()
        rig.service.post("ann", rig.service.direct("default", "ann", **ENCRYPTED), SEALED, "m.room.encrypted")
        await rig.sees("Its key never reached the bot")

    async def test_a_long_gap_is_read_back_and_odd_events_do_not_stop_it(self, rig, monkeypatch):
        monkeypatch.setattr("madang.channels.adapters.matrix.sync._TIMELINE_EVENTS", 2)
        matrix = rig.service
        await rig.start()
        await rig.ask("before")
        await rig.house.stop()
        first = await matrix.say("default", "ann", "<<one>>")
        edit = {"m.relates_to": {"rel_type": "m.replace", "event_id": first}}
        odd = {"body": "", "formatted_body": 7, "m.relates_to": {"m.in_reply_to": []}, "info": "x"}
        for content in (edit, odd):
            matrix.post("ann", matrix.direct("default", "ann"), {"msgtype": "m.text", "body": "<<edit>>", **content})
        for tag in ("two", "three"):
            await matrix.say("default", "ann", f"<<{tag}>>")
        await rig.start()
        assert await rig.ask("after") == ["ack:before", "ack:one", "ack:two", "ack:three", "ack:after"]

    async def test_only_a_known_persons_invitation_is_accepted_and_the_rooms_past_is_not_answered(self, rig):
        matrix, bot = rig.service, rig.service.person("default")
        rig.add(groupPolicy="open", requireMention=False)
        await rig.start()
        trap = matrix.call("eve", "POST", "createRoom", {"name": "trap", "invite": [bot]})["room_id"]
        await rig.reports(f"{trap} was not accepted")
        room = matrix.room("lounge")
        matrix.post("bob", room, {"msgtype": "m.text", "body": "<<past>>"})
        matrix.call("bob", "POST", f"rooms/{room}/invite", {"user_id": bot})
        matrix.post("bob", room, {"msgtype": "m.text", "body": "<<now>>"})
        assert [each.text for each in await rig.sees("ack:now", room="lounge")] == ["ack:now"]
        assert matrix.call("default", "GET", "joined_rooms")["joined_rooms"] == [room]

    async def test_a_room_is_listed_by_an_alias_that_it_really_has_with_openclaws_keys(self, rig):
        matrix = rig.service
        alias = matrix.person("home").replace("@", "#")
        matrix.call("bob", "PUT", f"directory/room/{alias}", {"room_id": matrix.room("lounge")})
        rig.add(threadReplies="always")
        rig.house.configure(channels={"matrix": {"rooms": {alias: {"allow": True, "autoReply": True}}}})
        await rig.start()
        await matrix.say("default", "ann", "in a room that only takes the name", room=alias)
        assert "not listed" in (await rig.unanswered())[0]["reason"]
        question = await matrix.say("default", "ann", "<<real>>", room="lounge")
        assert [each.thread for each in await rig.sees("ack:real", room="lounge")] == [question]

    async def test_a_report_for_one_person_avoids_a_chat_that_another_was_invited_to(self, rig):
        matrix = rig.service
        await rig.start()
        await rig.ask("hello")
        old = matrix.direct("default", "ann")
        matrix.call("ann", "POST", f"rooms/{old}/invite", {"user_id": matrix.login("eve")["user_id"]})
        await matrix.say("default", "ann", "now a room")
        assert "not listed" in (await rig.unanswered())[0]["reason"]
        await report(rig, matrix.person("ann"), "private report")
        await eventually(lambda: "private report" in matrix.ever_shown)
        assert [each.text for each in await matrix.shown("default", person="ann")] == ["ack:hello"]

    async def test_an_answer_whose_preview_was_deleted_is_posted_anew_as_html(self, rig):
        matrix = rig.service
        rig.add(streaming=QUICK_PREVIEWS)
        look = Reply("Let me look.", calls=[("read", {"path": "x"})], hold=(hold := asyncio.Event()))
        rig.model.script(look, "**Done** <b>\n```py\na\nb\n```")
        await rig.start()
        await matrix.say("default", "ann", "go")
        (preview,), room = await rig.sees("Let me look"), matrix.direct("default", "ann")
        matrix.call("ann", "PUT", f"rooms/{room}/redact/{preview.id}/1", {})
        hold.set()
        (answer,) = await rig.sees("Done")
        content = matrix.call("ann", "GET", f"rooms/{room}/event/{answer.id}")["content"]
        assert content["formatted_body"] == (
            '<strong>Done</strong> &lt;b&gt;<br><br><pre><code class="language-py">a&#10;b</code></pre>'
        )
