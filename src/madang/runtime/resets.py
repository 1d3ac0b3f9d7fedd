"""Whether a conversation starts afresh with the message that has just arrived."""

from datetime import datetime, timedelta, tzinfo
from typing import Literal

from madang.config.schema.sessions import Reset
from madang.config.snapshot import Config
from madang.core.runs import Input

DEFAULT_HOUR = 4
DEFAULT_IDLE_MINUTES = 60


def due_reset(config: Config, input: Input, *, last_activity: float, now: float) -> Literal["daily", "idle"] | None:
    """`last_activity` is when a person last wrote. Only a person's message resets a session."""
    if input.authority.origin not in ("channel", "terminal", "api"):
        return None
    policy = _policy(config, input)
    mode = policy.mode or ("daily" if policy.at_hour is not None else "idle" if policy.idle_minutes else "none")
    if mode == "none":
        return None
    deadlines: list[tuple[float, Literal["daily", "idle"]]] = []
    if mode == "daily":
        hour = DEFAULT_HOUR if policy.at_hour is None else policy.at_hour
        deadlines.append((_next_hour(hour, last_activity, config.timezone(input.session.agent)), "daily"))
    idle = DEFAULT_IDLE_MINUTES if policy.idle_minutes is None and mode == "idle" else policy.idle_minutes
    if idle:
        deadlines.append((last_activity + idle * 60, "idle"))
    return next((reason for moment, reason in sorted(deadlines) if moment <= now), None)


def _policy(config: Config, input: Input) -> Reset:
    """A channel's policy stands alone. One for a type of chat takes what it leaves out from `session.reset`."""
    session = config.session
    authority = input.authority
    channel = authority.sender.channel if authority.sender else authority.origin
    for name, policy in session.reset_by_channel.items():
        if name.strip().lower() == channel:
            return policy
    if ":thread:" in input.session.rest or ":topic:" in input.session.rest:
        by_type = session.reset_by_type.thread
    elif authority.room and authority.room.kind != "direct":
        by_type = session.reset_by_type.group
    else:
        by_type = session.reset_by_type.direct
    if by_type is None:
        return session.reset
    inherited = {"mode": None} if session.reset.mode == "none" else {}
    return session.reset.model_copy(update=inherited | by_type.model_dump(exclude_none=True))


def _next_hour(hour: int, after: float, zone: tzinfo) -> float:
    today = datetime.fromtimestamp(after, zone).replace(hour=hour, minute=0, second=0, microsecond=0, fold=0)
    return today.timestamp() if today.timestamp() > after else (today + timedelta(days=1)).timestamp()
