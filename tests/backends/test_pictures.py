"""Stored pictures on the vendors' real programs."""

from madang.testing import Reply
from tests.support.pictures import HEIC, opened, png, sent


async def test_a_tools_picture_is_shown_and_old_pictures_leave_the_programs_conversation(house, cli):
    def sizes():
        return [opened(it).size for it in [it for it in house.model.requests if it.tools][-1].images]

    await house.start()
    for width in (3, 4, 5):
        await house.say("Look", images=sent(png(width, 2)) * 8)
    assert sorted(sizes()) == [(4, 2)] * 5 + [(5, 2)] * 8

    (house.workspace / "photo.heic").write_bytes(HEIC)
    read = next(name for name in house.model.requests[-1].tools if name.endswith("read"))
    house.model.script(Reply(calls=[(read, {"path": "photo.heic"})]))
    await house.say("Read it")
    assert (300, 400) in sizes()
