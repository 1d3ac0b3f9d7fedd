"""What becomes of a job's final text after it has sent a message itself."""

import pytest

from madang.agent.follow_up import only_follows_up

SENT = "Checking the disks now. The backup finished at 3."


@pytest.mark.parametrize(
    "final", ["Done.", "I have sent it.", "보고서를 보냈습니다.", "The backup finished at 3. Sent!"]
)
def test_an_acknowledgement_or_a_repeat_adds_nothing(final):
    assert only_follows_up(final, SENT)


@pytest.mark.parametrize(
    "final",
    [
        "Disk is 98% full.",
        "The client sent a complaint.",
        "고객이 메일을 보냈습니다.",
        "디스크가 거의 찼습니다.",
        "Sent, but the mail bounced.",
        "The backup finished at 4.",
    ],
)
def test_short_news_is_not_a_follow_up(final):
    assert not only_follows_up(final, SENT)
