import asyncio
import json
import re
import time
from contextlib import suppress
from functools import partial

import pytest

from madang.core.models import ModelError
from madang.core.outside import without_outside
from madang.mail import imap
from madang.testing import Reply, eventually
from madang.testing.clock import FakeClock
from madang.triggers.status import mail_status
from tests.support.documents import docx_saying
from tests.support.gmail import FakeGmail
from tests.support.pictures import HEIC, opened
from tests.support.servers.dovecot import Dovecot, compose


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot() as server:
        yield server


@pytest.fixture
def user(dovecot):
    return dovecot.new_user()


async def status(house):
    return (await mail_status(house.services.config.current, house.services.store.records))[0]


async def reaches(house, state):
    async def there():
        return (now := await status(house))["state"] == state and now

    return await eventually(there, 30)


async def watch(house, account, clock=None):
    house.configure(hooks={"imap": {"accounts": {"home": account}}})
    await house.start(clock)
    await reaches(house, "watching")


async def results(owner):
    return sorted([(await owner.ended(task["id"]))["result"] for task in await owner.ledger.recent(kind="mail")])


async def test_a_mail_to_a_real_dovecot_starts_a_run_and_stays_unread(house, user, owner):
    user.deliver(compose("from before <<old>>"))
    house.configure(plugins={"entries": {"imap": {"enabled": True, "config": {"accounts": {"home": user.account()}}}}})
    await house.start(FakeClock(time.time()))  # it never moves, so only IDLE can notice the mail
    await reaches(house, "watching")
    mail = compose("견적 요청 <<new>>", "내일까지 부탁드립니다.")
    mail.add_attachment("품목,수량\n사과,3\n", subtype="csv", filename="견적.csv")
    user.deliver(mail)
    await owner.told("ack:new")
    (request,) = house.model.requests
    assert all(part in request.asked for part in ("mail from kim@example.org", "내일까지", "견적.csv", "사과,3"))
    assert not {"exec", "write", "message"} & set(request.tools)
    assert not [path for path in user.maildir.glob("cur/*") if path.name.endswith("S")]
    assert house.services.config.current.warnings == []


async def test_mail_that_starts_no_run_is_listed_with_the_reason(house, user, owner):
    await watch(house, user.account(addressTokens=[{"token": "k9x2m4p7", "senders": ["lee@example.org"]}]))
    user.deliver(compose("stranger", sender="who@elsewhere.example"))
    user.deliver(compose("forged", vouched="mx.elsewhere.example"))
    user.deliver(compose("away", Auto_Submitted="auto-replied"))
    user.deliver(compose("stale"), received_at=time.time() - 3 * 86400)
    user.deliver(compose("<<token>>", sender="lee@example.org", vouched=None, To="me+k9x2m4p7@test.example"))

    async def refused():
        return len(found := (await status(house))["refused"]) == 4 and {it["subject"]: it["reason"] for it in found}

    reasons = await eventually(refused, 30)
    assert "allowedSenders" in reasons["stranger"]
    assert "mx.elsewhere.example" in reasons["forged"]
    assert "includeAutomated" in reasons["away"]
    assert "maxAgeHours" in reasons["stale"]
    await owner.told("ack:token")
    assert "k9x2m4p7" not in house.model.requests[0].text
    assert len(house.model.requests) == 1


async def test_mail_sent_during_downtime_runs_once_even_if_the_server_renumbers(house, user, owner):
    await watch(house, user.account())
    user.deliver(compose("<<a>>"))
    await owner.told("ack:a")
    first = await house.services.store.records.get("mail-cursor", "imap.accounts.home")
    for tag, renumber in (("b", False), ("c", True)):
        await house.stop()
        user.deliver(compose(f"<<{tag}>>"))
        if renumber:
            user.renumber()
        await house.start()
        await owner.told(f"ack:{tag}")
    assert await results(owner) == ["ack:a", "ack:b", "ack:c"]

    async def renumbered():
        return (await house.services.store.records.get("mail-cursor", "imap.accounts.home"))["validity"] != first[
            "validity"
        ]

    await eventually(renumbered, 30)


async def test_polling_a_korean_folder_over_starttls(house, user, owner):
    user.make_folder(folder := ".&xcW7NA-")
    clock = FakeClock(time.time())
    polling = {"mode": "interval", "pollSeconds": 15}
    await watch(house, user.account(mailbox="업무", watch=polling, port=user.server.port, secure=False), clock)
    user.deliver(compose("<<polled>>"), folder)
    await eventually(lambda: clock.advance(15) or house.model.requests, 30)
    await owner.told("ack:polled")
    assert re.search(f"Login: user=<{user.name}>.* TLS,", (user.server.root / "dovecot.log").read_text())


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"password": "wrong-password"}, "app password"),
        ({"caFile": None}, "caFile"),
        ({"senderAuth": None}, "trustedAuthservIds"),
    ],
)
async def test_an_account_that_cannot_work_tells_the_owner_and_an_edit_mends_it(house, user, owner, change, advice):
    house.configure(hooks={"imap": {"accounts": {"home": user.account(**change)}}})
    await house.start()
    assert advice in await owner.told("is not working")
    house.configure(hooks={"imap": {"accounts": {"home": user.account()}}})
    await house.services.config.refresh()
    await reaches(house, "watching")


async def test_a_link_that_has_gone_deaf_is_replaced_and_the_missed_mail_is_read(house, user, owner, monkeypatch):
    links = []

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", user.server.port)
        links.append(link := {"deaf": False, "idle": False})

        async def copy(source, sink):
            with suppress(ConnectionError):
                while data := await source.read(65536):
                    link["idle"] |= data.startswith(b"+ idling")
                    sink.write(b"" if link["deaf"] else data)
            sink.close()

        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        clock = FakeClock(time.time())
        await watch(house, user.account(port=proxy.sockets[0].getsockname()[1], secure=False, caFile=None), clock)
        await eventually(lambda: links[0]["idle"] and clock.now() + 300 in clock.alarms)
        links[0]["deaf"] = True
        user.deliver(compose("<<missed>>"))
        with monkeypatch.context() as patch:
            patch.setattr(imap, "ANSWER_SECONDS", 0.1)
            clock.advance(minutes=5)
            assert "did not answer" in (await reaches(house, "retrying"))["problem"]
        clock.advance(minutes=1)
        await owner.told("ack:missed")
        assert len(links) == 2
        await house.stop()


@pytest.fixture
async def gmail(house):
    async with FakeGmail(clock := FakeClock()) as service:
        service.clock = clock
        service.arrive(from_gmail("old"))
        clock.advance(minutes=1)
        house.configure(hooks={"gmail": service.settings()})
        await house.start(clock)
        await reaches(house, "watching")
        yield service
        await house.stop()
        assert service.violations == []


def from_gmail(tag):
    return compose(f"<<{tag}>>", vouched="mx.google.com")


async def test_a_pubsub_notice_starts_one_run_for_each_new_mail(house, gmail, owner):
    for tag in "abc":
        gmail.arrive(from_gmail(tag))
    gmail.arrive(from_gmail("spam"), label="SPAM")
    del gmail.mails[gmail.arrive(from_gmail("deleted"))]
    assert await gmail.push(house.url, token="wrong") == 401
    assert await gmail.push(house.url, address="other@gmail.example") == 204
    gmail.down = True
    assert await gmail.push(house.url) >= 400  # so Pub/Sub sends it again
    assert await results(owner) == []
    gmail.down = False
    gmail.tokens.clear()
    assert [await gmail.push(house.url) for _ in range(2)] == [204, 204]
    assert await results(owner) == ["ack:a", "ack:b", "ack:c"]


async def test_the_watch_is_renewed_and_a_dropped_notice_costs_only_time(house, gmail, owner):
    for half_day in range(2, 18):
        await eventually(lambda: gmail.clock.now() + 300 in gmail.clock.alarms)
        gmail.clock.advance(hours=12)
        await eventually(lambda n=half_day: len(gmail.called("watch")) == n)
    assert await gmail.push(house.url) == 204
    gmail.arrive(from_gmail("unannounced"))
    gmail.clock.advance(minutes=5)
    await owner.told("ack:unannounced")


async def test_history_that_has_expired_is_caught_up_from_the_mailbox(house, gmail, owner):
    gmail.arrive(from_gmail("a"))
    await gmail.push(house.url)
    await house.stop()
    gmail.clock.advance(hours=20)
    for tag in "bcd":
        gmail.arrive(from_gmail(tag))
    gmail.oldest_history = gmail.history_id
    await house.start(gmail.clock)
    await owner.told("ack:d")
    assert await results(owner) == ["ack:a", "ack:b", "ack:c", "ack:d"]


@pytest.mark.parametrize("failures", [2, 3])
async def test_a_mail_whose_run_times_out_is_tried_three_times(house, user, owner, failures):
    await watch(house, user.account(), clock := FakeClock(time.time()))
    tries = []

    async def time_out(turn, _):
        tries.append(clock.now())
        if len(tries) <= failures:
            raise ModelError("timeout", "The model did not answer.")

    house.services.extensions.before_model.append(time_out)
    user.deliver(compose("urgent <<again>>"))
    for count, seconds in ((1, 60), (2, 300)):
        await eventually(partial(owner.waits_until, clock.now() + seconds), 30)
        assert len(tries) == count
        assert not await owner.notes()
        clock.advance(seconds)
    await owner.told("ack:again" if failures == 2 else "failed")
    assert not await owner.ledger.recent(kind="mail", state="open")


async def test_gmail_is_watched_through_the_proxy(house, proxy):
    async with FakeGmail(clock := FakeClock()) as service:
        service.url = proxy.far(service.url)
        house.configure(hooks={"gmail": service.settings()})
        await house.start(clock)
        await reaches(house, "watching")
        assert service.called("watch")
        await house.stop()


async def test_a_mails_document_comes_marked_within_max_bytes_and_can_be_read_on(house, user, owner):
    await watch(house, user.account(maxBytes=6000))
    mail = compose("lease <<doc>>")
    lease = docx_saying("The first word.", *["A line of the lease."] * 400, "The last word.")
    mail.add_attachment(lease, maintype="application", subtype="octet-stream", filename="lease")
    house.model.script(Reply(calls=[("session_status", {})], hold=(held := asyncio.Event())))
    user.deliver(mail)
    first = await house.model.wait_for(1)
    house.model.script(Reply(calls=[("read", {"path": json.loads(re.search(r'bytes: (".*")', first.text)[1])})]))
    held.set()
    await owner.told("ack:doc")
    assert "The first word." in first.asked
    assert "The first word." not in without_outside(first.asked)
    assert first.asked.count("A line of the lease.") * 20 < 6000
    assert "The last word." in house.model.requests[-1].tool_results[-1]


async def test_a_mails_photo_is_shown(house, user, owner):
    await watch(house, user.account())
    mail = compose("receipt <<photo>>")
    mail.add_attachment(HEIC, maintype="image", subtype="heic", filename="IMG_1.HEIC")
    user.deliver(mail)
    await owner.told("ack:photo")
    assert [opened(it).size for it in house.model.requests[-1].images] == [(300, 400)]


async def test_a_document_at_the_end_of_a_large_mail_is_read(house, user, owner):
    await watch(house, user.account())
    mail = compose("lease <<doc>>")
    for name, data in (("bulk", bytes(5 << 20)), ("lease", docx_saying("The rent is due."))):
        mail.add_attachment(data, maintype="application", subtype="octet-stream", filename=name)
    user.deliver(mail)
    await owner.told("ack:doc")
    assert "The rent is due." in house.model.requests[0].asked
