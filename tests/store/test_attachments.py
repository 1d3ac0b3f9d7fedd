import base64
import os
import shutil
import tarfile
import time

from madang.core.delivery import Outgoing
from madang.core.identity import Destination
from madang.ops.backup.creating import create_backup
from madang.ops.backup.restoring import restore_backup
from madang.testing.channels.service import Upload
from madang.testing.clock import FakeClock
from madang.testing.household import Household, eventually
from tests.support.pictures import opened, png, sent

DAY = 86400


def kept(house):
    return sorted(path.name for path in (house.home.path / "media").rglob("*") if path.is_file())


def age(house, days):
    for path in (house.home.path / "media").rglob("*"):
        os.utime(path, (time.time() - days * DAY,) * 2)


async def tidied(house, clock=None):
    """Restart, and wait for the clean-up, whose last step removes old context maps."""
    await house.stop()
    (drawn := house.home.path / "media/context-0123456789ab.png").touch()
    os.utime(drawn, (0, 0))
    await house.start(clock)
    await eventually(lambda: not drawn.exists())


async def upload(house, name):
    file = {"name": name, "data": base64.b64encode(b"rent: 900").decode()}
    body = {"id": name, "session": "agent:main:main", "text": "Keep this", "files": [file]}
    await house.link.call("POST", "/api/dashboard/message", body)
    await house.services.runtime.result(f"dashboard:{name}")


async def test_attachments_outlive_a_year_and_a_reset_and_are_in_the_backup(rig, house):
    await rig.start()
    await rig.ask("a", text="Keep this lease", file=Upload("lease.txt", "text/plain", b"rent: 800"))
    await upload(house, "계약서.txt")
    await house.say("/new")
    age(house, 400)
    await tidied(house)

    assert kept(house) == ["lease.txt", "계약서.txt"]
    with tarfile.open((await house.cli("backup", "create")).stdout.strip()) as tar:
        saved = {tar.extractfile(each).read() for each in tar if each.isfile() and "/media/" in each.name}
    assert saved == {b"rent: 800", b"rent: 900"}


async def test_attachments_go_with_their_conversation_and_no_other(rig, house):
    await rig.start()
    await rig.ask("a", file=Upload("ended.txt", "text/plain", b"1"))
    await upload(house, "ended-too.txt")
    await house.say("/new")
    await rig.ask("b", file=Upload("current.txt", "text/plain", b"2"))
    await upload(house, "current-too.txt")
    await rig.ask("c", person="bob", file=Upload("bobs.txt", "text/plain", b"3"))
    house.configure(session={"maintenance": {"pruneAfter": "2d"}}, cron={"enabled": False})
    await tidied(house, clock := FakeClock(time.time()))

    def fewer():
        clock.advance(DAY)
        return len(kept(house)) < 5

    await eventually(fewer, pause=0.1)
    await tidied(house, clock)
    assert kept(house) == ["bobs.txt", "current-too.txt", "current.txt"]


async def test_the_copy_of_a_sent_file_stays_until_it_is_delivered(house):
    outbox = (await house.start()).store.outbox
    sent, unsent = (house.home.path / "media/outgoing" / (digit * 24) / f"{digit}.txt" for digit in "12")
    for path in (sent, unsent):
        path.parent.mkdir(parents=True)
        path.touch()
    await outbox.add("key", Destination("gone", "default", "7"), Outgoing("Here", (str(unsent),)))
    age(house, 31)
    await tidied(house)
    assert kept(house) == ["2.txt"]


async def with_pictures(house, width):
    """One that is sent, and one that a tool returns."""
    (house.workspace / "dot.png").write_bytes(png(width, 2))
    await house.say('[[tool read {"path": "dot.png"}]]', images=sent(png(width, 1)))


async def test_pictures_go_with_their_conversation(house):
    await house.start()
    await with_pictures(house, 3)
    await house.say("/new")
    await with_pictures(house, 4)
    house.configure(session={"maintenance": {"pruneAfter": "2d"}}, cron={"enabled": False})
    await tidied(house, clock := FakeClock(time.time()))

    def fewer():
        clock.advance(DAY)
        return len(kept(house)) < 4

    await eventually(fewer, pause=0.1)
    await tidied(house, clock)
    assert {it.read_bytes() for it in house.home.path.glob("media/**/*.png")} == {png(4, 1), png(4, 2)}


async def test_pictures_follow_a_backup_to_another_folder(house, tmp_path_factory):
    await house.start()
    await with_pictures(house, 3)
    await house.stop()
    backup = await create_backup(house.home, house.env)
    shutil.rmtree(house.home.path / "media")
    async with Household(tmp_path_factory.mktemp("moved")) as moved:
        await restore_backup(backup.path, moved.home, moved.env, force=True)
        moved.configure()
        await moved.start()
        await moved.say("Again?")
        assert [opened(it).size for it in moved.model.requests[-1].images] == [(3, 1), (3, 2)]
