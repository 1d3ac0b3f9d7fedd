"""Neither the package nor the library of a channel is loaded until the config names it."""

import re

from madang.config.schema.channels import PLUGIN_GROUP
from madang.system import plugins

LIBRARIES = {"discord", "nio", "slack_sdk", "telegram"}


async def test_a_gateway_imports_only_the_channels_that_its_config_names(house):
    packages = {point.module for point in plugins.registered(PLUGIN_GROUP).values()}
    house.env["PYTHONVERBOSE"] = "1"

    def imported():
        return set(re.findall(r"^import '([\w.]+)'", house.log.read_text(), re.MULTILINE))

    await house.spawn()
    await house.say("a turn with no channel")
    assert "madang.app.gateway" in imported()
    assert not {name for name in imported() if name.startswith("madang.channels.adapters") or name in LIBRARIES}

    house.configure(channels={"kakao": {"secret": "a-long-enough-secret"}})
    await house.say("a turn with one")
    assert imported() & (packages | LIBRARIES) == {"madang.channels.adapters.kakao"}
