"""A service that refuses a token is not asked again and again."""

from madang.channels.accounts import refusals, supervision
from madang.runtime import outbox
from madang.testing import eventually
from madang.testing.channels.refusals import reaches, send_report
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.channels.whatsapp import FakeWhatsApp


async def tried(rig, times, posts):
    async def enough():
        waiting = await rig.house.services.store.outbox.undelivered()
        return sum(each.state == "pending" and each.attempts >= times for each in waiting) >= posts

    await eventually(enough)


async def test_waiting_posts_share_one_try_and_messages_are_still_received(opened, joined):
    meta = await opened(FakeWhatsApp())
    rig = joined(meta)
    await rig.start()
    for person in ("ann", "bob"):
        await rig.ask(person, person=person)
    await eventually(lambda: meta.called("GET subscribed_apps"))
    await meta.refuse_tokens(True)
    await send_report(rig)
    await reaches(rig, "failed")
    refused = meta.refused
    await send_report(rig, "bob")
    await tried(rig, times=3, posts=2)
    assert meta.refused == refused
    await meta.say("default", "ann", "still heard")
    await rig.model.wait_for(3)


async def test_a_token_that_is_refused_at_the_start_is_tried_once_more_for_all_posts(on_slack):
    slack = on_slack.service
    await slack.refuse_tokens(True)
    await on_slack.start()
    await send_report(on_slack)
    await tried(on_slack, times=3, posts=1)
    assert slack.refused == 2


async def test_a_post_that_would_soon_be_tried_goes_as_soon_as_the_token_is_taken(opened, joined, monkeypatch):
    monkeypatch.setattr(refusals, "FIRST_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(refusals, "LONGEST_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(supervision, "LONG_BACKOFF_SECONDS", 7200)
    rig = joined(telegram := await opened(FakeTelegram()))
    await telegram.refuse_tokens(True)
    await rig.start()
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "backoff", lambda *_, **__: 3600)
        await send_report(rig)
        await tried(rig, times=1, posts=1)
    await telegram.refuse_tokens(False)
    await rig.sees("the report")


def test_a_post_that_is_refused_just_before_the_link_does_not_lengthen_the_first_pause():
    refused = refusals.TokenRefusals()
    refused.post_refused("Unauthorized")
    assert [refused.link_refused(), refused.link_refused()] == [60, 240]
