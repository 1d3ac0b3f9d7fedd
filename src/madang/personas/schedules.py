"""A harness's schedules as jobs, kept in step with the file."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from madang.config.live import LiveConfig
from madang.config.snapshot import Config
from madang.config.sources import ConfigSources
from madang.core.codec import Json
from madang.core.errors import MadangError, StorageError
from madang.personas.documents import Harness, parse_harness
from madang.personas.loader import path_of, places, read_part
from madang.store.records import Records

log = logging.getLogger(__name__)
# Makes the jobs whose keys start with the prefix be exactly these, and says why any was refused.
Keep = Callable[[str, Mapping[str, Json]], Awaitable[dict[str, str]]]
UNREAD = "list as a whole"  # in a record, in place of a name, when no schedule could be read
RECORD = "harness-schedules"  # by agent: why each refused schedule was refused
_LOOK_SECONDS = 2


def job_of(agent: str, schedule: Json) -> Json:
    """In the shape that `madang cron list --json` shows."""
    job = {
        "name": schedule["name"],
        "description": f"From the harness of {agent}. Change it there.",
        "agentId": agent,
        "enabled": schedule["enabled"],
        "schedule": {key: schedule[key] for key in ("cron", "every", "at", "tz") if key in schedule},
        "payload": {"message": schedule["message"], "model": schedule.get("model")},
    }
    place = {"channel": schedule.get("channel"), "to": schedule.get("to"), "accountId": schedule.get("account")}
    if any(place.values()):
        job["delivery"] = {"mode": "none"} if place["channel"] == "none" else place
    # In the main session the persona knows what it said, and its room shows the result.
    session = schedule.get("session") or ("isolated" if place["to"] else "main")
    return job | {"sessionTarget": session if session == "isolated" else f"session:{session}"}


def _harnesses(config: Config, sources: ConfigSources) -> dict[str, Harness | None]:
    """None for one that cannot be read now. An editor may be saving it, so its jobs stay."""
    found: dict[str, Harness | None] = {}
    for agent in config.agent_ids:
        for place in places(config, agent, "harness"):
            sources.watch(place.parent)  # a file that appears there may take precedence
        try:
            if path := path_of(config, agent, "harness"):
                sources.watch(path)
            found[agent] = parse_harness(read_part(config, agent, "harness"))
        except (MadangError, OSError):
            found[agent] = None
    return found


class HarnessSchedules:
    """Keeps a job for each schedule in each harness."""

    def __init__(self, config: LiveConfig, records: Records, keep: Keep) -> None:
        self._config = config
        self._records = records
        self._keep = keep
        self._changed = asyncio.Event()
        config.listen(lambda _: self._changed.set())

    async def run(self) -> None:
        applied = None
        while True:
            self._changed.clear()
            config = self._config.current
            watching = any(config.settings(agent).harness for agent in config.agent_ids)
            sources = ConfigSources()
            harnesses = await asyncio.to_thread(_harnesses, config, sources) if watching else {}
            try:
                if not applied or applied[0] is not config or applied[1] != harnesses:
                    await self._apply(harnesses)
                    applied = config, harnesses
            except StorageError as error:
                log.error("%s", error)
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            await (self._until_edited(sources) if watching else self._changed.wait())

    async def _until_edited(self, sources: ConfigSources) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if self._changed.is_set() or sources.changed():
                return

    async def _apply(self, harnesses: Mapping[str, Harness | None]) -> None:
        known = await self._records.all(RECORD)
        for agent in {*known, *harnesses}:
            harness = harnesses.get(agent, Harness())
            for problem in harness.problems if harness else ():
                log.warning("The harness of %s: %s", agent, problem)
            if harness and harness.schedules_unread:
                await self._records.put(RECORD, agent, {UNREAD: harness.problems[-1]})
                continue
            if harness is None or not (harness.schedules or harness.unusable or agent in known):
                continue
            await self._records.put(RECORD, agent, known.get(agent, {}))  # so that a crash leaves no job unowned
            wanted = {each["name"]: job_of(agent, each) for each in harness.schedules}
            wanted |= {name: {} for name in harness.unusable}  # refused, which leaves the job as it was
            refused = await self._keep(f"harness:{agent}:", wanted)
            for name, why in refused.items():
                log.warning("The harness of %s: The schedule %s: %s", agent, name, why)
            await self._records.put(RECORD, agent, dict(refused) if wanted else None)
