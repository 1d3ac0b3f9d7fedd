"""Unattended work that writes its result beside a last tool call."""

import pytest

from madang.testing.model_server import Reply

ALERT = "The oven is still on."
NOTE = [("memory_note", {"text": "Checked the oven"})]


@pytest.mark.parametrize(("said", "sent"), [(ALERT, [ALERT]), ("Let me check the oven.", [])])
async def test_a_heartbeat_sends_an_alert_and_no_narration(chat, timed, said, sent):
    timed.house.write("HEARTBEAT.md", "- Look at the oven.")
    timed.model.script(Reply(said, calls=NOTE), "HEARTBEAT_OK")

    await timed.after(minutes=30)

    assert len(timed.model.requests) == 2
    assert await timed.sent() == sent


async def test_a_job_sends_its_result(chat, timed):
    timed.model.script(Reply(ALERT, calls=NOTE), "NO_REPLY")
    await timed.add({"message": "Look at the oven."}, delivery=None)

    await timed.after(hours=1)

    assert await timed.sent() == [ALERT]
