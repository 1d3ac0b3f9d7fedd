"""The part of the contract suite that sends more than plain text: albums, replies, edits, cards and files."""

import asyncio
import base64
import io
import re
import zipfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import PIL.Image
import pytest

from madang.channels.contract import Inbound
from madang.channels.inbound import pieces
from madang.core.codec import decode
from madang.core.outside import without_outside
from madang.testing.channels.rig import Rig
from madang.testing.channels.service import Shared, Upload, needs
from madang.testing.household import eventually
from madang.testing.model_replies import Reply
from madang.testing.model_requests import RecordedRequest

_CARDS: tuple[Shared, ...] = ("contact", "place", "poll", "sticker")


def picture(width: int, height: int = 8) -> Upload:
    """It is known by its width."""
    file = io.BytesIO()
    PIL.Image.new("RGB", (width, height), "teal").save(file, "JPEG")
    return Upload(f"picture{width}.jpg", "image/jpeg", file.getvalue())


def word_document(text: str) -> Upload:
    schemas = "http://schemas.openxmlformats.org"
    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{schemas}/package/2006/content-types">'
        f'<Override PartName="/word/document.xml" ContentType="{kind}.main+xml"/></Types>',
        "_rels/.rels": f'<Relationships xmlns="{schemas}/package/2006/relationships"><Relationship Id="r1" '
        f'Type="{schemas}/officeDocument/2006/relationships/officeDocument" Target="word/document.xml"/>'
        "</Relationships>",
        "word/document.xml": f'<w:document xmlns:w="{schemas}/wordprocessingml/2006/main">'
        f"<w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body></w:document>",
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml)
    return Upload("letter.docx", kind, file.getvalue())


def widths_seen(rig: Rig) -> list[int]:
    """Of the pictures in the model's latest request."""
    return [PIL.Image.open(io.BytesIO(base64.b64decode(each))).width for each in rig.model.requests[-1].images]


@asynccontextmanager
async def one_action(rig: Rig, *words: str, files: int = 0) -> AsyncIterator[None]:
    """However slow the machine, what is sent in this block counts as sent at once, and what follows as sent later.

    The gateway waits for more pieces until it has stored these words and this many files.
    """

    async def stored() -> bool:
        bodies = [row["body"] for row in await rig.house.services.store.db.rows("SELECT body FROM channel_messages")]
        attached = sum(len(decode(Inbound, body).attachments) for body in bodies)
        return attached >= files and all(each in "".join(bodies) for each in words)

    async def taken() -> bool:
        return not await rig.house.services.store.channel_log.waiting(1)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("QUIET_SECONDS", "PROMISED_SECONDS", "LONGEST_SECONDS", "BESIDE_SECONDS"):
            patch.setattr(pieces, name, 600)
        yield
        await eventually(stored)
        patch.setattr(pieces, "QUIET_SECONDS", 0)
        await eventually(taken)


async def _start(rig: Rig) -> str | None:
    """Returns a room where the service has rooms, since a mention must then be found too."""
    room = "lounge" if "rooms" in rig.service.abilities else None
    rig.add(rooms=[room] if room else [])
    await rig.start()
    return room


class MessageKindsContract:
    """`ChannelContract` has these tests too."""

    @pytest.fixture(autouse=True)
    def no_wait_for_pieces(self, monkeypatch: pytest.MonkeyPatch) -> None:
        """Outside `one_action`, a lone picture or forward is taken at once."""
        monkeypatch.setattr(pieces, "QUIET_SECONDS", 0)

    @needs("files_in")
    async def test_a_document_arrives_as_text_and_a_large_photo_scaled_down(self, rig: Rig) -> None:
        await rig.start()
        await rig.ask("document", file=word_document("임대료는 매달 첫날에 낸다"))
        assert "임대료는 매달 첫날에 낸다" in rig.model.requests[-1].text
        shown = await rig.ask("photo", file=picture(4100, 200))
        (width,) = widths_seen(rig)
        assert 1000 < width <= 2048
        assert [text for text in shown if text != "ok"] == ["ack:document", "ack:photo"]

    @needs("albums")
    async def test_an_album_is_one_turn_with_every_picture(self, rig: Rig) -> None:
        room = await _start(rig)
        async with one_action(rig, "<<album>>", files=3):
            await rig.service.album("default", "ann", "<<album>>", [*map(picture, (11, 12, 13))], room=room)
        await rig.sees("ack:album", room=room)
        assert widths_seen(rig) == [11, 12, 13]
        assert await rig.ask("next", room=room, mention=bool(room)) == ["ack:album", "ack:next"]

    @needs("forwards", "forward_comments")
    async def test_a_forward_with_a_comment_gets_one_answer_that_has_seen_both(self, rig: Rig) -> None:
        def answer(request: RecordedRequest) -> Reply | None:
            if "<<next>>" in request.asked:
                return None
            both = "their words" in request.text and "my comment" in request.text
            return Reply("seen both") if both else Reply("too early", hold=asyncio.Event())

        rig.model.responder = answer
        await rig.start()
        async with one_action(rig, "their words", "my comment"):
            await rig.service.forward("default", "ann", "their words", comment="my comment")
        await rig.sees("seen both")
        own = without_outside("\n".join(text for _, text in rig.model.requests[-1].messages))
        assert "my comment" in own
        assert "their words" not in own
        assert await rig.ask("next") == ["seen both", "ack:next"]

    @needs("replies", "files_in")
    async def test_a_reply_brings_the_picture_that_it_points_at(self, rig: Rig) -> None:
        room = await _start(rig)
        id = await rig.service.say("default", "ann", "", room=room, file=picture(21))
        await (rig.unanswered() if room else rig.sees("ok"))
        before = [] if room else [21]
        await rig.service.reply("default", "ann", "<<theirs>>", id, room=room)
        await rig.sees("ack:theirs", room=room)
        assert widths_seen(rig) == [*before, 21]
        if "files_out" in rig.service.abilities:
            rig.house.write("chart.jpg", "").write_bytes(picture(22).data)
            rig.model.script(Reply(calls=[("message", {"action": "send", "media": "chart.jpg"})]))
            await rig.ask("draw", room=room, mention=bool(room))
            (post,) = (each for each in await rig.sees("ack:draw", room=room) if each.files)
            await rig.service.reply("default", "ann", "<<own>>", post.id, room=room)
            await rig.sees("ack:own", room=room)
            assert widths_seen(rig)[-1] == 22

    @needs("edits", "rooms")
    async def test_an_edit_that_adds_a_mention_is_answered_once(self, rig: Rig) -> None:
        room = await _start(rig)
        id = await rig.service.say("default", "ann", "<<forgot>>", room=room)
        await rig.unanswered()
        await rig.service.edit("default", "ann", id, "<<edited>>", room=room)
        await rig.sees("ack:edited", room=room)
        await rig.service.edit("default", "ann", id, "edited again", room=room)
        assert await rig.ask("next", room=room, mention=True) == ["ack:edited", "ack:next"]

    @needs(any_of=_CARDS)
    async def test_contacts_places_polls_and_stickers_become_text_that_is_not_the_senders(self, rig: Rig) -> None:
        await rig.start()
        for number, kind in enumerate((each for each in _CARDS if each in rig.service.abilities), 1):
            rig.model.script(f"seen the {kind}")
            await rig.service.share("default", "ann", kind, f"label-of-{kind}")
            assert len(await rig.sees(f"seen the {kind}")) == number
            asked = rig.model.requests[-1].asked
            assert re.search("(?i)label-of-sticker|sticker" if kind == "sticker" else f"label-of-{kind}", asked)
            assert f"label-of-{kind}" not in without_outside(asked)

    @needs("unknown")
    async def test_an_unknown_kind_is_recorded_and_its_sender_told(self, rig: Rig) -> None:
        room = await _start(rig)
        await rig.service.share("default", "ann", "unknown", "label")
        await rig.sees("cannot be read")
        assert not rig.model.requests
        if room:
            await rig.service.share("default", "ann", "unknown", "label", room=room)
            assert await rig.ask("next", room=room, mention=True) == ["ack:next"]
        for each in await rig.unanswered(2 if room else 1):
            assert "cannot be read" in each["reason"]
