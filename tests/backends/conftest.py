import asyncio
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from madang.testing import eventually
from madang.testing.backends import use_backend


@pytest.fixture(params=["claude-cli", "acp"])
def backend(request, house):
    use_backend(house, request.param)
    return request.param


CLIS = ["claude-cli", "openai-codex", "github-copilot"]


@pytest.fixture(params=CLIS)
def cli(request, house):
    """Each vendor's program that Madang drives itself."""
    use_backend(house, request.param)
    return request.param


@pytest.fixture(params=[*CLIS, "acp"])
def any_backend(request, house):
    use_backend(house, request.param)
    return request.param


class Processes:
    """The processes whose working directory is inside one test's folder."""

    def __init__(self, folder):
        self.folder = folder

    def matching(self, word=""):
        found = []
        for entry in Path("/proc").iterdir():
            with suppress(OSError):
                inside = entry.name.isdigit() and str((entry / "cwd").readlink()).startswith(f"{self.folder}/")
                if inside and word.encode() in (entry / "cmdline").read_bytes():
                    found.append(int(entry.name))
        return found

    def claudes(self):
        return self.matching("stream-json")

    def programs(self):
        """The vendors' programs themselves, without their launchers."""
        return self.claudes() + self.matching("/bin/codex\0app-server") + self.matching("64/copilot\0--headless")

    async def until(self, check):
        """Looks seldom, as each look reads all of /proc."""
        await eventually(lambda: check() or asyncio.sleep(0.2))

    async def gone(self, word=""):
        await self.until(lambda: not self.matching(word))


@pytest.fixture
def processes(house):
    return Processes(house.folder)


@pytest.fixture
def until(house):
    """Sends a message and returns its id and the first update of a kind, while the turn goes on."""

    async def send(kind, text, **fields):
        message_id = uuid.uuid4().hex
        events = house.link.send(text, id=message_id, **fields)
        async with asyncio.timeout(90):
            async for event in events:
                if isinstance(event.update, kind):
                    await events.aclose()
                    return message_id, event.update
        raise AssertionError(f"the turn ended without {kind.__name__}: {event.update}")

    return send
