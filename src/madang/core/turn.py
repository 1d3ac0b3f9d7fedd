"""What a run is advanced with, by a backend (our own loop, a CLI or an ACP agent) or by a handler."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from madang.core.codec import Json
from madang.core.events import Update
from madang.core.messages import AssistantMessage, Entry, Message, ToolCall, ToolResult, UserMessage
from madang.core.models import Allowance, ModelInfo, ModelRequest, ThinkingLevel, ToolSpec
from madang.core.runs import Input, Outcome, Run, Suspend


@dataclass(frozen=True, slots=True)
class PromptSection:
    """A part of the system prompt. `cut` counts the characters that a limit left out."""

    name: str
    text: str
    source: str = ""
    cut: int = 0


@dataclass(frozen=True, slots=True)
class Prompt:
    """The system prompt, in named sections."""

    sections: tuple[PromptSection, ...]

    @property
    def text(self) -> str:
        return "\n\n".join(section.text for section in self.sections if section.text)


@dataclass(frozen=True, slots=True)
class AskModel:
    """The next step is a model call."""


@dataclass(frozen=True, slots=True)
class CallTools:
    """The next step is to run these tool calls."""

    calls: tuple[ToolCall, ...]


Step = AskModel | CallTools | Outcome


class Transcript(Protocol):
    """The checkpoint: the next step is a pure function of what has been committed."""

    @property
    def entries(self) -> Sequence[Entry]:
        """The live window as this run may see it, oldest first. A summary, if there is one, comes first."""

    @property
    def of_run(self) -> Sequence[Entry]:
        """The tail of `entries` that the current run committed, across restarts."""

    @property
    def replies(self) -> int:
        """How many replies the current run has had, with those that a summary has replaced."""

    @property
    def messages(self) -> Sequence[Message]:
        """`entries` as a model must see them: preambles folded in, and each tool call followed by its result."""

    @property
    def inputs(self) -> Sequence[Input]:
        """What the run is answering: its first input, and those that were collected or steered in."""

    @property
    def position(self) -> int:
        """Grows with each committed entry, for the life of the session."""

    def next_step(self) -> Step: ...

    async def commit(self, *entries: Entry) -> None:
        """With no entries, it only makes sure that the run so far is on disk."""

    async def steer(self) -> Sequence[UserMessage]:
        """Commit and return the queued messages that may join this run."""


class Toolbox(Protocol):
    """The tools of one turn."""

    @property
    def specs(self) -> Sequence[ToolSpec]:
        """The tools to show the model."""

    @property
    def findable(self) -> Sequence[ToolSpec]:
        """The tools that the run may call, shown or deferred."""

    async def check(self, call: ToolCall) -> None:
        """Pass a call through the gates without running it, for a backend's own tools. Raises ToolError or Suspend."""

    async def settle(self, call: ToolCall, result: ToolResult) -> ToolResult:
        """Filter and commit the result of a call that a backend ran itself."""

    async def call(self, call: ToolCall) -> ToolResult:
        """Gate the call, commit the intent, run it and commit the result. Raises only Suspend."""


class Turn(Protocol):
    """A run with its transcript, prompt and tools."""

    @property
    def run(self) -> Run: ...

    @property
    def transcript(self) -> Transcript: ...

    @property
    def tools(self) -> Toolbox: ...

    @property
    def prompt(self) -> Prompt:
        """Built from the files as they were when the turn began or resumed."""

    @property
    def model(self) -> ModelInfo | None:
        """The model now answering; None if a handler answers, and while the turn is being set up."""

    @property
    def thinking(self) -> ThinkingLevel: ...

    @property
    def env(self) -> Mapping[str, str]:
        """The whole environment for this run's child processes."""

    def emit(self, update: Update) -> None: ...

    def record(self, topic: str, **facts: object) -> None:
        """Merge facts into a topic of the run's explanation, such as `rights` or `layers`."""

    def recorded(self, topic: str) -> Json:
        """What `record` has merged into the topic, also before a restart."""

    def step(self, kind: str, **facts: object) -> None:
        """Add a step to the run's explanation."""

    def request(self, model: ModelInfo) -> ModelRequest:
        """The request that the native loop would send now."""

    def metered(
        self, model: ModelInfo, request: ModelRequest, purpose: str = "reply"
    ) -> AbstractAsyncContextManager[Allowance]:
        """Wrap a paid call: checks the caps first, and records it as a step."""

    async def ask(self, model: ModelInfo, request: ModelRequest, *, purpose: str) -> AssistantMessage:
        """A metered side call on a native model, such as a summary. It is neither streamed nor committed."""

    async def nudged(self, suspend: Suspend | None = None) -> None:
        """Wait for the session's next nudge, or for `suspend.until`. For backends that must keep a process alive."""


class Backend(Protocol):
    """What thinks for a turn."""

    async def advance(self, turn: Turn, model: ModelInfo, *, last_resort: bool) -> Outcome:
        """Take the transcript to its outcome. Safe to call again after a crash, or after another backend failed.

        A ModelError moves the turn to the next model; cancellation means stop.
        """


class RunHandler(Protocol):
    """Answers the runs of one `Payload` class, such as a job's shell command, in place of the agent's model."""

    async def run(self, turn: Turn) -> Outcome:
        """Called again after a crash or a Suspend, with what it had committed in `turn.transcript.of_run`."""
