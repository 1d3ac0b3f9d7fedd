"""Pictures are kept as files, leave the request when they are old, and can be viewed again."""

import base64
import json
import re
import shutil
import sys
import uuid

from madang.core.identity import Authority, Route, SessionKey
from madang.core.messages import Image, Text
from madang.core.runs import Input
from madang.testing import eventually
from tests.support.pictures import HEIC, opened, png, sent

GUEST = Authority("channel", owner=False, audience="dm:loopback:bob")
CAMERA = """
from mcp.server.mcpserver import Image, MCPServer
server = MCPServer("camera")
photo = open("a.heic", "rb").read()
server.tool("snap")(lambda: [Image(data=photo, format="heic"), Image(data=photo[:99], format="heic")])
server.run()
"""


def files(house):
    return sorted((house.home.path / "media").rglob("picture.*"))


async def bodies(house):
    rows = await house.services.store.db.rows("SELECT body FROM entries UNION ALL SELECT body FROM inbox")
    return "".join(row["body"] for row in rows)


async def test_a_picture_is_one_file_and_in_no_table(house, call):
    (house.workspace / "IMG_1.HEIC").write_bytes(HEIC)
    await house.start()
    for text in ("Look", "Look again", "/status"):
        await house.say(text, images=sent(png(7, 5)))
    await call("read", path="IMG_1.HEIC")

    shown = house.model.requests[-1].images
    assert [opened(it).size for it in shown] == [(7, 5), (7, 5), (300, 400)]
    assert sorted(it.read_bytes() for it in files(house)) == sorted(map(base64.b64decode, set(shown)))
    stored = await bodies(house)
    assert not [data for data in shown if data in stored]
    fetched = await house.link.call("GET", "/api/dashboard/image?session=agent:main:main&seq=0")
    assert fetched["data"] == shown[0]


async def test_a_guest_views_an_old_picture_again_but_not_from_another_conversation(house, call):
    await house.start()
    for images in ([png(3, 3)], [png(4, 4)] * 20):
        content = tuple(Image("image/png", base64.b64encode(it).decode()) for it in images)
        input = Input(uuid.uuid4().hex, Route(SessionKey("main", "bob"), "default"), (Text("Look"), *content), GUEST)
        await house.services.runtime.submit(input)
        await house.services.runtime.result(input.source_id)
    request = house.model.requests[-1]
    assert {opened(it).size for it in request.images} == {(4, 4)}

    path = re.search(r'call read on \\?"([^"\\]+)', request.text)[1]
    await call("read", session="bob", authority=GUEST, path=path)
    assert opened(house.model.requests[-1].images[-1]).size == (3, 3)
    assert "Refused" in await call("read", session="eve", authority=GUEST, path=path)


async def test_a_guest_in_the_room_cannot_read_a_picture_from_the_owners_tool(house, call):
    (house.workspace / "private.png").write_bytes(png(6, 6))
    await house.start()
    await call("read", path="private.png")
    (path,) = files(house)
    assert "Refused" in await call("read", authority=GUEST, path=str(path))
    await call("read", path=str(path))
    assert len(house.model.requests[-1].images) == 2


async def test_a_missing_file_is_said_and_the_conversation_goes_on(house):
    await house.start()
    await house.say("Look", images=sent(png(7, 5)))
    shutil.rmtree(house.home.path / "media")
    assert (await house.say("<<next>>")).text == "ack:next"
    assert "its file is missing" in house.model.requests[-1].text


async def test_a_client_cannot_name_a_file_as_its_picture(house):
    (house.folder / "other.png").write_bytes(png(9, 9))
    await house.start()
    await house.say("Look", images=[sent(png(7, 5))[0] | {"path": str(house.folder / "other.png"), "source": "1"}])
    assert [opened(it).size for it in house.model.requests[-1].images] == [(7, 5)]


async def test_a_fork_has_its_own_copy(house):
    await house.start()
    await house.say("Look", images=sent(png(7, 5)))
    await house.say(f"[[tool sessions_spawn {json.dumps({'task': 'Look back', 'context': 'fork'})}]]")
    fork = await eventually(lambda: [it for it in house.model.requests if "You are a sub-agent" in it.system])
    assert [opened(it).size for it in fork[0].images] == [(7, 5)]
    assert len(files(house)) == 2


async def test_an_mcp_servers_pictures_are_fitted_and_a_damaged_one_is_said(house, call):
    (house.workspace / "a.heic").write_bytes(HEIC)
    house.configure(mcp={"servers": {"camera": {"command": sys.executable, "args": ["-c", CAMERA]}}})
    await house.start()
    await call("camera__snap")
    assert [opened(it).size for it in house.model.requests[-1].images] == [(300, 400)]
    assert "it is damaged" in house.model.requests[-1].text
