import asyncio

from madang.runtime.maintenance import config_alerts
from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram


async def test_the_owner_is_told_once_that_an_edit_is_not_in_force(house, monkeypatch):
    monkeypatch.setattr(config_alerts, "PATIENCE_SECONDS", 0.02)
    async with FakeTelegram() as service:
        rig = Rig(house, service)
        rig.add()
        await rig.start()
        await rig.ask("before")
        house.home.config_file.write_text("{ channels: ")
        await house.services.config.refresh()
        await rig.sees("not in force")
        await asyncio.sleep(0.2)
        assert sum("not in force" in text for text in await rig.ask("after")) == 1
        await house.stop()
