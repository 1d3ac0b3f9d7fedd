"""Reading what may be faulty: an event from the service, and a credential from a file."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from madang.channels.calls import MALFORMED
from madang.channels.contract import Account, AccountError, AccountSettings
from madang.system.files import UnreadableError, read_text


@contextmanager
def skipping_malformed(account: Account[AccountSettings], what: str) -> Iterator[None]:
    """An event that raised would hold up the rest of its batch, or come back for ever ahead of all the others."""
    try:
        yield
    except MALFORMED as error:
        account.warn(f"{what} could not be read ({type(error).__name__}); skipped.")


async def read_credential(value: str | None, file: str | None, file_key: str) -> str:
    """The value, or else what the file holds."""
    try:
        return (value or await asyncio.to_thread(lambda: read_text(Path(file or "").expanduser()))).strip()
    except (OSError, UnreadableError) as error:
        raise AccountError(f"Cannot read {file_key}: {error}. Give its full path.") from None
