"""A service that refuses a token is not asked again and again."""

from madang.testing import eventually
from madang.testing.channels.refusals import reaches, send_report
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
