"""What a gateway does for its own upkeep, apart from turns."""

from collections.abc import Awaitable, Callable, Sequence

from madang.core.identity import Destination

OwnerChats = Callable[[str], Awaitable[Sequence[Destination]]]  # by agent
