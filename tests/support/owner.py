import pytest

from madang.store.tasks import WorkLog
from madang.tasks import OPEN, TaskLedger
from madang.testing import eventually


class Owner:
    """What an owner with no chat service sees: the notes that reach the main session, and the ledger."""

    def __init__(self, house):
        self.house = house

    @property
    def ledger(self):
        return TaskLedger(self.house.services.store)

    async def notes(self, part=""):
        log = WorkLog(self.house.services.store.db)
        found = await log.begun(kind="notice", hidden=(), agent=None, states=(), limit=100)
        return [work.input.text for work in reversed(found) if part in work.input.text]

    async def told(self, part):
        return (await eventually(lambda: self.notes(part), 30))[0]

    async def waits_until(self, moment):
        return moment in (await self.house.services.store.inbox.unfinished()).values()

    async def ended(self, id):
        async def over():
            return (task := await self.ledger.show(id))["state"] not in OPEN and task

        return await eventually(over, 30)


@pytest.fixture
def owner(house):
    return Owner(house)
