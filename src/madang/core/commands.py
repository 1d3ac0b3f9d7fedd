"""Chat commands such as `/status`. They are answered at once, without waiting behind a running turn."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from madang.core.delivery import Outgoing
from madang.core.runs import Input

Answer = str | Outgoing | Input


@dataclass(frozen=True, slots=True)
class ChatCommand:
    """`handle` gets the message and the text after the name. It returns an answer, or an input to queue instead."""

    name: str
    summary: str
    handle: Callable[[Input, str], Awaitable[Answer]]
    aliases: tuple[str, ...] = ()
    owner_only: bool = False

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Binds a command that was made from a method to its object, as Python binds a plain method."""
        return self if instance is None else replace(self, handle=partial(self.handle, instance))  # type: ignore[arg-type]


def command(
    name: str | None = None, *, aliases: Iterable[str] = (), owner_only: bool = True
) -> Callable[[Callable[..., Awaitable[Answer]]], ChatCommand]:
    """Decorates `async def f(input: Input, rest: str)`, or such a method. Its docstring is its line in `/help`."""
    if isinstance(aliases, str):
        raise TypeError("`aliases` is a list. Put the name in square brackets.")

    def define(function: Callable[..., Awaitable[Answer]]) -> ChatCommand:
        summary = " ".join((function.__doc__ or "").split()).removesuffix(".")
        return ChatCommand(name or function.__name__, summary, function, tuple(aliases), owner_only)

    return define
