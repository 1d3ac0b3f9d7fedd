from contextlib import AsyncExitStack

import pytest

from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack


@pytest.fixture
async def slack():
    async with FakeSlack() as service:
        yield service
    assert not service.violations


@pytest.fixture
async def opened(house):
    """Opens a fake service. After the test the gateway stops first, and the service must have seen no misuse."""
    services = []
    async with AsyncExitStack() as stack:

        async def opened(service):
            services.append(await stack.enter_async_context(service))
            return service

        yield opened
        await house.stop()
    assert not [violation for service in services for violation in service.violations]


@pytest.fixture
def joined(house):
    """Gives the household one account on a service, on which each message gets a turn of its own."""

    def joined(service, **keys):
        house.configure(messages={"queue": {"mode": "followup"}})
        rig = Rig(house, service)
        rig.add(**keys)
        return rig

    return joined


@pytest.fixture
async def on_slack(slack, joined, house):
    yield joined(slack, rooms=["lounge"])
    await house.stop()
