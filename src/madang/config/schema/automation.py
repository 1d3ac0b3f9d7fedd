"""Keys for heartbeats and jobs."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from madang.config.schema.base import ConfigSection, Secret
from madang.config.schema.spending import Budget
from madang.config.schema.web_tools import SsrfPolicy
from madang.config.zones import zone_name
from madang.core.durations import seconds_in

_LONGEST_SECONDS = 100 * 365 * 86400


def _duration(text: str) -> str:
    if not (seconds := seconds_in(text, "m")) or 1 <= seconds <= _LONGEST_SECONDS:
        return text
    raise ValueError(f'"{text}" is under a second or over a century. Write a length such as 30m')


def _time_of_day(text: str) -> str:
    if not re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00", text):
        raise ValueError(f'"{text}" is not a time of day. Write HH:MM, from 00:00 to 24:00')
    return text


def _hours_zone(text: str) -> str:
    return text if text in ("user", "local") else zone_name(text)


# A number alone is minutes.
Duration = Annotated[str, AfterValidator(_duration)]
TimeOfDay = Annotated[str, AfterValidator(_time_of_day)]


class ActiveHours(ConfigSection):
    """The hours of the day in which a heartbeat runs."""

    start: TimeOfDay = "00:00"
    """When ticks begin, as `HH:MM`."""
    end: TimeOfDay = "24:00"
    """Exclusive. It may be before `start`, for hours that span midnight; equal to `start` means never."""
    timezone: Annotated[str, AfterValidator(_hours_zone)] = "user"
    """`user` (the agent's `userTimezone`), `local` (the host's), or a name such as `Asia/Seoul`."""


class Heartbeat(ConfigSection):
    """An agent's `heartbeat`."""

    every: Duration | None = None
    """Default: `30m`, or `1h` on a CLI or ACP backend. `0m` is off."""
    agent_id: str | None = None
    """In `agents.defaults`: only this agent has a heartbeat."""
    target: str = "owner"
    """Who is told: `owner`, `last` (the chat that last spoke in the session), `none`, a channel's name, `webhook`
    or `apprise`."""
    to: str | None = None
    """With a channel as `target`, the person or room. With `webhook` or `apprise`, the URL."""
    private: bool = False
    """With a URL as `to`: only the owner reads it, so the heartbeat may use their memory."""
    account_id: str | None = None
    """With a channel as `target`, the account that speaks."""
    direct_policy: Literal["allow", "block"] = "allow"
    """`block` skips a heartbeat whose report would go to a direct chat."""
    session: str = "main"
    """The session that it runs in."""
    isolated_session: bool | None = None
    """Start from an empty history every time. Default: only when the session is long and has been quiet for a day."""
    light_context: bool = False
    """Of the workspace's files, send only the checklist and the standing orders."""
    active_hours: ActiveHours | None = None
    """The hours in which it runs. Default: all."""
    model: str | None = None
    """Default: the session's, or the agent's."""
    prompt: str | None = None
    """Replaces the request that comes before the checklist."""
    timeout_seconds: float | None = Field(None, gt=0)
    """Default: the interval, and at most 600."""
    max_delay: Duration = "5m"
    """How long a tick waits for a busy session before it runs isolated."""
    budget: Budget = Field(default_factory=Budget)
    """Spending caps for this agent's heartbeats alone."""


class FailureAlert(ConfigSection):
    """When and where a failing job is reported."""

    enabled: bool = True
    """False sends no alerts of failed jobs."""
    after: int = Field(1, ge=1)
    """Failures in a row before anyone is told."""
    cooldown_ms: int = Field(3_600_000, ge=0)
    """The least time between two alerts about one job."""
    include_skipped: bool = False
    """Also alert when runs are skipped, as for overlap."""
    mode: Literal["announce", "webhook"] = "announce"
    """`webhook` posts the alert to the URL in `to`."""
    channel: str | None = None
    """With `to`, where alerts go. Default: the chat that made the job, or else the owner."""
    to: str | None = None
    """A person, a room, or an Apprise URL."""
    account_id: str | None = None
    """The account that sends the alert."""


class Cron(ConfigSection):
    """The `cron` block."""

    enabled: bool = True
    """False stops every job, heartbeat and nightly sweep."""
    skip_missed_jobs: bool = False
    """Skip a recurring job's run that fell due while the gateway was down. By default it runs once, late."""
    max_concurrent_runs: int = Field(8, ge=1)
    """Jobs that may run at once. The others wait, so that chats are never crowded out."""
    session_retention: Duration | Literal[False] = "7d"
    """How long the isolated runs of jobs, hooks and flows are kept. `false` keeps them for ever."""
    failure_alert: FailureAlert | Literal[False] = Field(default_factory=FailureAlert)
    webhook_token: Secret = None
    """Sent as a bearer token with webhook deliveries."""
    webhook_ssrf_policy: SsrfPolicy = Field(default_factory=SsrfPolicy)
