import pytest

from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram


@pytest.fixture
async def rig(house):
    async with FakeTelegram() as service:
        rig = Rig(house, service)
        rig.add()
        yield rig
        await house.stop()
