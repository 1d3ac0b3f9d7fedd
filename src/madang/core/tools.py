"""Tools, as the rest of Madang sees them. `madang.tools.define.tool` makes one from a typed function."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.core.masking import Mask
from madang.core.messages import Content, Entry
from madang.core.models import ToolSpec
from madang.core.runs import Run
from madang.core.turn import Turn

Access = Literal["read", "write"]


class ToolError(MadangError):
    """The call failed or was refused. The model is given the message, and the turn goes on."""


@dataclass(frozen=True, slots=True)
class ToolContext:
    """What a tool is given besides its arguments."""

    run: Run
    call_id: str  # with the run's id, a key that is the same when the call is tried again
    # Resolves a path that the model gave, or raises ToolError if this run may not touch it. Blocks on the disk.
    resolve: Callable[[str, Access], Path]
    env: Mapping[str, str] = field(default_factory=dict)  # the whole environment for this run's child processes
    history: tuple[Entry, ...] = ()
    foreign: bool = False  # a backend will run this call itself, outside our sandbox
    turn: Turn | None = None  # set inside a run: for `record`, `emit`, and calling other tools
    mask: Mask = field(default_factory=Mask)  # the secrets that results hide


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool's description, and the function that runs it."""

    spec: ToolSpec
    run: Callable[[ToolContext, Json], Awaitable[Content]]
    repeatable: bool = False  # safe to run again when a crash hid its outcome
    deferred: bool = False  # callable, but found by search and not listed in every request
    name: str = field(init=False)  # the spec's; a turn reads it hundreds of times

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.spec.name)
