import pytest

from madang.testing.channels.rig import Rig
from madang.testing.channels.speech import FakeSpeech
from madang.testing.channels.telegram import FakeTelegram


@pytest.fixture
async def speech():
    async with FakeSpeech("<<spoken>>") as service:
        yield service


@pytest.fixture
async def rig(house, speech):
    async with FakeTelegram() as service:
        house.configure(messages={"queue": {"mode": "followup"}})
        rig = Rig(house, service)
        rig.add(rooms=["lounge"])
        yield rig
        await house.stop()
    assert not service.violations
