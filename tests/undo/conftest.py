import stat

import pytest

from tests.support.callers import Callers


class Chat(Callers):
    """A chat with a gateway whose commands need no approval."""

    async def start(self, **config):
        self.house.configure(tools={"exec": {"mode": "full"}})
        await self.open(**config)
        self.undoer = self.house.app.recorder.undoer

    async def run(self, text, *args, **fields):
        """Gives the run's id."""
        source = await self.post(text, *args, **fields)
        await self.outcome(source)
        return (await self.services.runtime.result(source)).run_id

    async def shell(self, command, session=None, **arguments):
        return await self.run(self.marker("exec", command=command, **arguments), "owner", session)

    async def text(self, *args, **fields):
        return (await self.say(*args, **fields)).text

    def files(self, folder=None):
        """Every path with its mode, and its bytes or target."""
        found = {}
        for path in (folder or self.house.workspace).rglob("*"):
            held = path.readlink() if path.is_symlink() else None if path.is_dir() else path.read_bytes()
            found[path] = (stat.filemode(path.lstat().st_mode), held)
        return found


@pytest.fixture
def chat(house):
    return Chat(house)
