"""A photo as a phone sends it."""

import pytest

from madang.testing.channels.service import Upload
from tests.support.pictures import HEIC, opened, photo


async def test_a_heic_photo_and_one_over_20_mb_reach_the_model(on_slack):
    await on_slack.start()
    await on_slack.ask("heic", file=Upload("IMG_1.HEIC", "application/octet-stream", HEIC))
    await on_slack.ask("heavy", file=Upload("photo.jpg", "image/jpeg", photo((4000, 1200)) + bytes(21 << 20)))
    assert [opened(it).size for it in on_slack.model.requests[-1].images] == [(300, 400), (2000, 600)]


async def test_the_sender_hears_of_a_damaged_photo(on_slack):
    await on_slack.start()
    await on_slack.ask("a", file=Upload("photo.jpg", "image/jpeg", photo()[:900]))
    await on_slack.sees("photo.jpg: The picture cannot be read: it is damaged")


@pytest.mark.parametrize("known", [True, False], ids=["by config", "by refusal"])
async def test_the_sender_hears_each_time_that_the_model_cannot_see(on_slack, house, known):
    if known:
        house.configure(models={"providers": {"fake": {"models": [{"id": "model", "input": ["text"]}]}}})
    else:
        house.model.family = "solar"
    await on_slack.start()
    for tag in ("first", "again"):
        shown = await on_slack.ask(tag, file=Upload("photo.jpg", "image/jpeg", photo()))
        assert "without" in shown[-1].partition(f"ack:{tag}")[2]
    assert (await on_slack.ask("words"))[-1] == "ack:words"
