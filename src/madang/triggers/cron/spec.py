"""A job as people write it, in OpenClaw's shape."""

import shlex
from collections.abc import Mapping
from datetime import UTC
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, ValidationError

from madang.config.schema.automation import FailureAlert
from madang.config.schema.spending import Budget
from madang.core.codec import Json
from madang.core.durations import seconds_in
from madang.core.errors import MadangError
from madang.core.models import ThinkingLevel
from madang.handlers.command import MAX_OUTPUT_BYTES, CommandRun
from madang.triggers.cron.schedule import JobModel, Schedule, iso, read_schedule

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100_000)]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]
_SCHEDULE_KINDS = {"at": "at", "everyMs": "every", "expr": "cron"}
_PAYLOAD_KINDS = {"message": "agentTurn", "text": "systemEvent", "argv": "command", "script": "script"}
# Keys that OpenClaw once had in the payload. Skills written for it still use them.
_OLDER_DELIVERY = {
    "deliver": "mode",
    "channel": "channel",
    "provider": "channel",
    "to": "to",
    "bestEffortDeliver": "bestEffort",
}
_SHELLS = (("sh", "-lc"), ("sh", "-c"))


class AgentTurn(JobModel):
    """A payload that gives a model a message."""

    kind: Literal["agentTurn"] = "agentTurn"
    message: Words
    model: str | None = None
    fallbacks: tuple[str, ...] | None = None
    thinking: ThinkingLevel | None = None
    timeout_seconds: Seconds | None = None
    light_context: bool | None = None
    tools_allow: tuple[str, ...] | None = None


class SystemEvent(JobModel):
    """A payload that gives the heartbeat an event."""

    kind: Literal["systemEvent"] = "systemEvent"
    text: Words


class CommandPayload(JobModel):
    """A payload that runs a shell command."""

    kind: Literal["command"] = "command"
    argv: tuple[str, ...] = Field(min_length=1)
    cwd: str | None = None
    env: dict[str, str] | None = None
    input: str | None = None
    timeout_seconds: Seconds = 600
    no_output_timeout_seconds: Seconds | None = None
    output_max_bytes: int = Field(MAX_OUTPUT_BYTES, ge=100, le=1 << 20)

    @property
    def line(self) -> str:
        return self.argv[2] if len(self.argv) == 3 and self.argv[:2] in _SHELLS else shlex.join(self.argv)

    def as_run(self, approved: bool = False) -> CommandRun:
        limits = (self.timeout_seconds, self.no_output_timeout_seconds, self.output_max_bytes)
        return CommandRun(self.line, self.cwd, self.env or {}, self.input, *limits, approved)


class Script(JobModel):
    """A payload that runs a Python script."""

    kind: Literal["script"] = "script"
    script: str = Field(min_length=1, max_length=100_000)
    timeout_seconds: Seconds = 300
    tool_budget: int = Field(50, ge=0, le=1000)
    tools_allow: tuple[str, ...] | None = None


class BuiltIn(JobModel):
    """Made from the config, never by a person."""

    kind: Literal["heartbeat", "sweep"]


class JobDelivery(JobModel):
    """Where a job's result goes."""

    mode: Literal["announce", "webhook", "none"] = "announce"
    channel: str | None = None
    to: str | None = None
    thread_id: str | None = None
    account_id: str | None = None
    best_effort: bool | None = None  # a failed delivery raises no alert
    private: bool | None = None  # only the owner reads this URL, so the job may use their memory


class JobSpec(JobModel):
    """A job as it was written."""

    name: str = Field("", max_length=200)
    description: str | None = Field(None, max_length=5000)
    enabled: bool = True
    agent_id: str | None = None
    session_key: str | None = None  # the conversation that `current` means
    delete_after_run: bool | None = None
    declaration_key: str | None = Field(None, min_length=1, max_length=500)
    schedule: Annotated[Schedule, Field(discriminator="kind")]
    session_target: str | None = None
    wake_mode: Literal["now", "next-heartbeat"] = "next-heartbeat"
    payload: Annotated[AgentTurn | SystemEvent | CommandPayload | Script | BuiltIn, Field(discriminator="kind")]
    delivery: JobDelivery | None = None
    failure_alert: FailureAlert | Literal[False] | None = None
    budget: Budget | None = None

    def to_json(self) -> Json:
        written = super().to_json()
        if self.failure_alert:  # what it leaves out comes from cron.failureAlert
            written["failureAlert"] = self.failure_alert.model_dump(by_alias=True, exclude_unset=True)
        return written

    @property
    def text(self) -> str:
        match payload := self.payload:
            case AgentTurn():
                return payload.message
            case SystemEvent():
                return payload.text
            case CommandPayload():
                return payload.line
            case Script():
                return payload.script
        return self.name


def read_spec(given: Mapping[str, Any], base: JobSpec | None = None) -> JobSpec:
    """With `base`, `given` is a patch: objects merge, null removes a key, and a part of another kind replaces."""
    data = _respelled(given)
    if base:
        data = _patched(base.to_json(), data)
    data = {key: _without_nulls(value) for key, value in data.items() if value is not None}
    if "schedule" not in data or "payload" not in data:
        raise MadangError(
            "A job needs a schedule (at, every or cron) and a payload (a message, system event, command or script)."
        )
    for part, section in (("budget", Budget), ("failureAlert", FailureAlert)):
        known = [field.alias or name for name, field in section.model_fields.items()]
        if isinstance(data.get(part), dict) and (unknown := data[part].keys() - known):
            raise MadangError(f"A job's {part} has no key {min(unknown)}. It takes: {', '.join(known)}.")
    try:
        spec = JobSpec.model_validate(data)
    except ValidationError as error:
        problems = (_worded(issue["loc"], issue["type"], issue["msg"]) for issue in error.errors()[:4])
        raise MadangError(f"The job is not valid. {'; '.join(problems)}.") from None
    if isinstance(spec.payload, BuiltIn):
        raise MadangError("Heartbeats and sweeps are made from the config. See agents.defaults.heartbeat.")
    return spec


def _worded(place: tuple[str | int, ...], fault: str, message: str) -> str:
    if fault == "extra_forbidden" and len(place) == 3:
        return f"{place[2]} does not go with a {place[0]} of the kind {place[1]}"
    return f"{'.'.join(map(str, place))}: {message}"


def _without_nulls(value: Any) -> Any:
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


def _patched(old: Json, patch: Json) -> Json:
    merged = old | patch
    for key, part in patch.items():
        before = old.get(key)
        if not (isinstance(part, dict) and isinstance(before, dict)):
            continue
        if key == "delivery" and part.keys() & {"mode", "channel", "to"}:
            # A thread, an account or "only the owner reads it" was true of the old place, not of the new.
            same_service = "mode" not in part and "channel" not in part and ":" not in str(part.get("to"))
            kept = ("mode", "channel", "accountId") if same_service and before.get("channel") else ()
            before = {name: before[name] for name in (*kept, "bestEffort") if name in before}
        if part.get("kind", before.get("kind")) == before.get("kind"):
            merged[key] = before | part
    return merged


def _respelled(given: Mapping[str, Any]) -> Json:
    """Fills in each `kind`, and takes the short forms that people and models write."""
    data = {key: dict(value) if isinstance(value, Mapping) else value for key, value in given.items()}
    if isinstance(schedule := data.get("schedule"), str):
        schedule = data["schedule"] = read_schedule(schedule)
    if isinstance(schedule, dict):
        if isinstance(schedule.get("atMs"), int) and 0 <= schedule["atMs"] < 10**14:
            schedule["at"] = iso(schedule.pop("atMs") / 1000, UTC)
        if "cron" in schedule:
            schedule["expr"] = schedule.pop("cron")
        if "every" in schedule:
            schedule["everyMs"] = milliseconds(str(schedule.pop("every")))
        _infer_kind(schedule, _SCHEDULE_KINDS)
    if "payload" not in data and (loose := {key: data.pop(key) for key in ("message", "text", "model") if key in data}):
        data["payload"] = loose
    if isinstance(payload := data.get("payload"), dict):
        if older := {new: payload.pop(old) for old, new in _OLDER_DELIVERY.items() if old in payload}:
            data.setdefault("delivery", older | {"mode": "none" if older.get("mode") is False else "announce"})
        if "command" in payload:
            payload["argv"] = ["sh", "-lc", payload.pop("command")]
        _infer_kind(payload, _PAYLOAD_KINDS)
    return data


def _infer_kind(part: Json, kinds: Mapping[str, str]) -> None:
    if kind := next((kind for key, kind in kinds.items() if key in part), None):
        part.setdefault("kind", kind)


def milliseconds(length: str) -> int:
    try:
        return round(seconds_in(length) * 1000)
    except ValueError as error:
        raise MadangError(f"{error}.") from None
