"""Chat commands such as `/status`. They are answered at once, without waiting behind a running turn."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from madang.core.delivery import Outgoing
from madang.core.runs import Input


@dataclass(frozen=True, slots=True)
class ChatCommand:
    """`handle` gets the message and the text after the name. It returns an answer, or an input to queue instead."""

    name: str
    summary: str
    handle: Callable[[Input, str], Awaitable[str | Outgoing | Input]]
    aliases: tuple[str, ...] = ()
    owner_only: bool = False
