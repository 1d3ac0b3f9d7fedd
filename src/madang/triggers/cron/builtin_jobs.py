"""The heartbeats and sweeps that the config asks for."""

from collections.abc import Iterator
from dataclasses import dataclass

from madang.config.keys import normal_id
from madang.config.snapshot import Config
from madang.config.zones import name_of_zone
from madang.core.durations import seconds_in
from madang.core.errors import MadangError
from madang.core.models import Models
from madang.memory.settings import dream_settings

# The triggers of their inputs.
JOB = "cron"
HEARTBEAT = "heartbeat"
SWEEP = "dream"
BUILT_IN = "madang"  # the creator of heartbeats and sweeps
USUAL_SECONDS = 1800
_ON_A_SUBSCRIPTION_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class BuiltInJob:
    """A heartbeat or a sweep that the config asks for."""

    id: str
    agent: str
    seconds: float = 0  # a heartbeat's interval; 0 is off
    zone: str | None = None  # set for a sweep


def heartbeat_id(agent: str) -> str:
    return f"heartbeat-{agent}"


def enrolled(config: Config) -> list[str]:
    """The agents that have a heartbeat, unless its `every` is 0."""
    defaults = config.agents.defaults
    if own := [agent for agent in config.agent_ids if "heartbeat" in config.entry(agent).model_fields_set]:
        return own
    if named := defaults.heartbeat.agent_id:
        return [agent for agent in config.agent_ids if agent == normal_id(named)]
    if "heartbeat" in defaults.model_fields_set:
        return list(config.agent_ids)
    return [config.default_agent_id] if config.default_agent_id else []


def _interval(config: Config, models: Models, agent: str) -> float:
    settings = config.settings(agent).heartbeat
    if settings.every is not None:
        return seconds_in(settings.every, "m")
    try:
        return (
            USUAL_SECONDS if models.chain(agent, settings.model)[0].backend == "native" else _ON_A_SUBSCRIPTION_SECONDS
        )
    except MadangError:  # the first tick that has work reports it
        return USUAL_SECONDS


def configured_jobs(config: Config, models: Models) -> Iterator[BuiltInJob]:
    for agent in enrolled(config):
        yield BuiltInJob(heartbeat_id(agent), agent, _interval(config, models, agent))
    for agent in config.agent_ids:
        if dream_settings(config, agent).enabled:
            yield BuiltInJob(f"sweep-{agent}", agent, zone=name_of_zone(config.timezone(agent)) or "UTC")
