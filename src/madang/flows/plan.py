"""A flow as it is stored with its run. Editing the file does not change a flow that has begun."""

from dataclasses import dataclass, field
from typing import Literal

from madang.core.models import ThinkingLevel
from madang.core.runs import Cap, Payload

Kind = Literal["agent", "run", "approve", "wait"]


@dataclass(frozen=True, slots=True)
class Step:
    """One step of a flow."""

    id: str
    kind: Kind
    text: str = ""  # the message, the shell line or the question
    argv: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    # Those of the branches around it, then its own.
    conditions: tuple[str, ...] = ()
    seconds: float | None = None  # how long to wait, or the time limit
    stdin: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    agent: str | None = None
    model: str | None = None
    thinking: ThinkingLevel | None = None
    tools: tuple[str, ...] | None = None
    retries: int = 0
    repeatable: bool = False
    continue_on_error: bool = False

    @property
    def templates(self) -> tuple[str, ...]:
        """The texts whose placeholders are filled in, which a shell line never is."""
        return (self.text if self.kind != "run" else "", *self.argv, self.stdin or "", *self.env.values())


@dataclass(frozen=True, slots=True)
class FlowPlan:
    """A flow's inputs, steps and caps."""

    name: str
    description: str
    inputs: dict[str, str | None]  # each with its default; None is required
    steps: tuple[Step, ...]
    output: str | None = None
    caps: tuple[Cap, ...] = ()
    warnings: tuple[str, ...] = ()  # places where the file may not say what was meant


@dataclass(frozen=True, slots=True)
class FlowStart(Payload):
    """A plan with the inputs and rights that it was started with."""

    handler = "flow"
    stored_under = "flow"

    plan: FlowPlan
    inputs: dict[str, str]
    approved: bool = False  # the owner started it at a terminal, which is consent to its commands
    may_ask: bool = False  # a command off the allowlist may be put to the owner
    kept: dict[str, str] = field(default_factory=dict)  # the outputs of steps that an earlier try finished
    outside: bool = False  # an earlier try had read outside text, which `kept` may repeat


@dataclass(frozen=True, slots=True)
class WaitRun(Payload):
    """A step that waits: for `seconds`, or at most that long for the owner's approval."""

    handler = "flow-step"

    kind: Kind
    seconds: float
