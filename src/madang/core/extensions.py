"""The points at which features join a turn. `madang.app` fills them; each list is called in order."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path

from madang.core.codec import Json
from madang.core.commands import ChatCommand
from madang.core.delivery import Delivery, DeliverySender
from madang.core.identity import SessionKey
from madang.core.masking import Mask
from madang.core.messages import Entry, ToolCall, ToolResult
from madang.core.models import Allowance, ModelInfo, ModelRequest
from madang.core.runs import Input, Outcome, Result, Run
from madang.core.tools import Access, Tool, ToolContext
from madang.core.turn import Backend, PromptSection, Turn

Meter = Callable[[Run, ModelInfo, ModelRequest], AbstractAsyncContextManager[Allowance]]


@dataclass(slots=True)
class Extensions:
    """What the features add to a turn."""

    # Before a turn is queued
    commands: list[ChatCommand] = field(default_factory=list)
    # Commands that depend on the agent or the sender, such as skills. Asked only about unknown names and by /help.
    command_sources: list[Callable[[Input], Awaitable[Sequence[ChatCommand]]]] = field(default_factory=list)
    # Wrapped around the handling of each permitted command, and given its name as it was typed.
    command_watchers: list[Callable[[Input, str], AbstractAsyncContextManager[None]]] = field(default_factory=list)
    on_received: list[Callable[[Input], Awaitable[None]]] = field(default_factory=list)  # a person's message is stored
    status_lines: list[Callable[[Input], Awaitable[Sequence[str]]]] = field(default_factory=list)

    # The prompt
    # Given the workspace's files, returns those to send.
    file_filters: list[Callable[[Run, Sequence[PromptSection]], Awaitable[Sequence[PromptSection]]]] = field(
        default_factory=list
    )
    # System prompt parts, after the workspace files. Keep them byte-stable: a change breaks the provider's cache.
    sections: list[Callable[[Run], Awaitable[Sequence[PromptSection]]]] = field(default_factory=list)
    # Text for one message's preamble, made once as it enters the transcript. Also given the history before it.
    preambles: list[Callable[[Run, Input, Sequence[Entry]], Awaitable[str]]] = field(default_factory=list)
    # Whether the run may see the owner's private files, MEMORY.md among them. By default, by audience alone.
    private_grants: list[Callable[[Run], bool]] = field(default_factory=list)
    # Called once the turn is set up, and again when it resumes. The place to record facts for explain.
    turn_starts: list[Callable[[Turn], Awaitable[None]]] = field(default_factory=list)

    # Models
    backends: dict[str, Backend] = field(default_factory=dict)
    # Before each native model call, and before another backend takes a turn.
    before_model: list[Callable[[Turn, ModelInfo], Awaitable[None]]] = field(default_factory=list)
    request_filters: list[Callable[[Turn, ModelInfo, ModelRequest], ModelRequest]] = field(default_factory=list)
    # After a request did not fit. True means that room was made and the call is worth repeating.
    on_overflow: list[Callable[[Turn, ModelInfo], Awaitable[bool]]] = field(default_factory=list)
    # Told `before` and `after`, with the facts that are known by then.
    on_compaction: list[Callable[[Run, str, Json], Awaitable[None]]] = field(default_factory=list)
    meters: list[Meter] = field(default_factory=list)  # raise MadangError to refuse the call
    # Given a long reply's text so far, now and then as it streams. Raise MadangError to end the turn.
    reply_guards: list[Callable[[Run, str], None]] = field(default_factory=list)

    # Tools
    tool_sources: list[Callable[[Run], Awaitable[Sequence[Tool]]]] = field(default_factory=list)
    # Given every tool, returns those to show, once a step.
    # A hidden tool can still be called, so rights need a gate too.
    tool_filters: list[Callable[[Turn, Sequence[Tool]], Sequence[Tool]]] = field(default_factory=list)
    # Raise ToolError to refuse or Suspend to wait. Asked again when the run resumes.
    tool_gates: list[Callable[[ToolContext, ToolCall], Awaitable[None]]] = field(default_factory=list)
    result_filters: list[Callable[[ToolContext, ToolResult], Awaitable[ToolResult]]] = field(default_factory=list)
    # Folders that count as the agent's `cwd` does: only a run with the right to a file tool reaches them.
    working_folders: list[Callable[[Run], Sequence[Path]]] = field(default_factory=list)
    # More folders for file tools, which even a guest may read, and checks that raise ToolError on a real path.
    path_roots: list[Callable[[Run, Access], Sequence[Path]]] = field(default_factory=list)
    path_guards: list[Callable[[Run, Path, Access], None]] = field(default_factory=list)
    env_sources: list[Callable[[Run], Awaitable[Mapping[str, str]]]] = field(default_factory=list)

    # Everything that leaves a turn, live or stored for people to read, passes through it.
    mask: Mask = field(default_factory=Mask)

    # After a turn
    outcome_filters: list[Callable[[Run, Outcome], Outcome]] = field(default_factory=list)
    # By trigger. Called at least once for each finished input, across crashes, so they must be idempotent.
    completion_handlers: dict[str, Callable[[Input, Result], Awaitable[None]]] = field(default_factory=dict)
    senders: dict[str, DeliverySender] = field(default_factory=dict)  # by `Destination.channel`
    on_delivery: list[Callable[[Delivery], Awaitable[None]]] = field(default_factory=list)  # sent, or failed for good
    # A transcript has ended: the input that ended it, the reason (new, reset, daily, idle, fresh), its entries.
    on_reset: list[Callable[[Input, str, Sequence[Entry]], Awaitable[None]]] = field(default_factory=list)
    # Each may return how many pieces of the session's background work it ended.
    on_stop: list[Callable[[SessionKey], Awaitable[int | None]]] = field(default_factory=list)
