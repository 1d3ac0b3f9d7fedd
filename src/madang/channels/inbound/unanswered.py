"""Why a message got no answer, wherever it stopped: on arrival, in the queue, in its run or on the way back."""

from dataclasses import dataclass
from typing import Literal, get_args

from madang.channels.inbound.logged import message_of
from madang.config.running.pidfile import presence
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.delivery import Delivery
from madang.runtime.cluster.roster import cluster_status
from madang.store import Store
from madang.store.channel_log import LoggedMessage
from madang.store.tasks import WorkLog
from madang.store.unanswered import Accepted, Unanswered

Kind = Literal["refused", "skipped", "duplicate", "queued", "waiting", "budget", "failed", "silent", "undelivered"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_AT_THE_DOOR: dict[str, Kind] = {"refused": "refused", "skipped": "skipped", "failed": "failed"}
_SOME_DUPLICATES = 3  # Slack sends every mention twice, which would crowd out the rest
_LOOKED_AT = 1000


@dataclass(frozen=True, slots=True)
class UnansweredMessage:
    """A message that got no answer, with the reason."""

    id: str
    kind: Kind
    at: float
    place: str
    text: str  # empty for a refused message, whose words are never kept
    reason: str
    sender: str | None = None
    run_id: str | None = None

    def to_json(self) -> Json:
        facts = {name: getattr(self, name) for name in ("id", "kind", "at", "place", "sender", "text", "reason")}
        return facts | {"runId": self.run_id}


async def silences(config: Config, store: Store, limit: int = 20, kind: Kind | None = None) -> list[UnansweredMessage]:
    """Newest first."""
    log = store.channel_log
    inputs = Unanswered(store.db)
    most = max(limit, _LOOKED_AT) if kind else limit
    found = [_at_the_door(row) for row in (*await log.unanswered(most), *await log.waiting(most))]
    found += [await _duplicate(inputs, row) for row in await log.repeated(limit if kind else _SOME_DUPLICATES)]
    found += await _in_the_queue(config, store, await inputs.open(most))
    found += map(_in_its_run, await inputs.ended(most))
    found += [_on_the_way_back(each) for each in await store.outbox.undelivered(most)]
    return sorted((each for each in found if kind in (None, each.kind)), key=lambda each: -each.at)[:limit]


async def about(config: Config, store: Store, message_id: str) -> tuple[list[UnansweredMessage], str | None]:
    """What is known of one message, by Madang's id for it, the chat service's or its queued task's; and its run."""
    log = store.channel_log
    inputs = Unanswered(store.db)
    found = []
    source_id = message_id
    if row := await log.named(message_id):
        row = await log.whole(row.account, row.chat, row.id) or row
        source_id = row.source_id
        found += [_at_the_door(row)] if row.state in (*_AT_THE_DOOR, "pending") else []
        found += [await _duplicate(inputs, row)] if row.repeats else []
    elif queued := [work for work in await WorkLog(store.db).queued() if work.id == message_id]:
        source_id = queued[0].input.source_id
    accepted = await inputs.get(source_id)
    if accepted and not (accepted.run and accepted.run.outcome):
        found += await _in_the_queue(config, store, [accepted])
    return found, accepted.run.id if accepted and accepted.run else None


def _at_the_door(row: LoggedMessage) -> UnansweredMessage:
    waits = f"It is stored, and is read when {row.account} is connected. See `madang channels status`."
    reason = waits if row.state == "pending" else row.reason
    return _of_chat(row, _AT_THE_DOOR.get(row.state, "queued"), row.stored_at, reason)


async def _duplicate(inputs: Unanswered, row: LoggedMessage) -> UnansweredMessage:
    accepted = await inputs.get(row.source_id)
    reason = f"The service delivered it {row.repeats + 1} times. Only the first counts; the rest are duplicates."
    run_id = accepted.run.id if accepted and accepted.run else None
    return _of_chat(row, "duplicate", row.repeated_at or row.stored_at, reason, run_id)


def _of_chat(row: LoggedMessage, kind: Kind, at: float, reason: str, run_id: str | None = None) -> UnansweredMessage:
    message = message_of(row)
    # One that is not judged yet may still be refused.
    text = "" if row.state == "pending" else message.whole_text
    return UnansweredMessage(
        row.source_id, kind, at, f"{row.account}:{row.chat}", text, reason, message.author.id, run_id
    )


async def _in_the_queue(config: Config, store: Store, accepted: list[Accepted]) -> list[UnansweredMessage]:
    if not accepted:
        return []
    if config.storage.url:
        problems = (await cluster_status(config, store))["problems"]
        idle = {a: next((p for p in problems if f"the agent {a}," in p), None) for a in config.agent_ids}
    elif presence(config.home):
        idle = {}
    else:
        idle = dict.fromkeys(config.agent_ids, "No gateway is running. It is kept; run `madang gateway start`.")
    found = []
    for each in accepted:
        session = each.input.session
        run = each.run
        kind: Kind = "waiting" if run else "queued"
        if run and run.state == "waiting":
            reason = f"Its run is paused: {(run.record.get('waitingFor') or ['it waits for an answer'])[0]}"
        elif unserved := idle.get(session.agent):
            kind = "queued"
            reason = unserved
        elif run:
            reason = "Its run is still going."
        elif (ahead := await store.runs.recent(session=session, limit=1)) and not ahead[0].ended_at:
            reason = f"It is queued behind run {ahead[0].id}, which is {ahead[0].state}. /stop in that chat ends both."
        else:
            reason = "It is queued until a slot is free. agents.defaults.maxConcurrent sets how many there are."
        found.append(_of_input(each, kind, each.at, reason))
    return found


def _in_its_run(accepted: Accepted) -> UnansweredMessage:
    run = accepted.run
    assert run and run.outcome and run.ended_at is not None
    outcome = run.outcome
    if outcome.status in ("ok", "stopped"):
        reason = "The agent chose to stay silent." if outcome.status == "ok" else outcome.text
        return _of_input(accepted, "silent", run.ended_at, reason)
    return _of_input(accepted, "budget" if outcome.error_kind == "budget" else "failed", run.ended_at, outcome.text)


def _of_input(accepted: Accepted, kind: Kind, at: float, reason: str) -> UnansweredMessage:
    input = accepted.input
    sender = accepted.input.authority.sender
    who = sender.id if sender else input.authority.origin
    run_id = accepted.run.id if accepted.run else None
    return UnansweredMessage(input.source_id, kind, at, str(input.session), input.text, reason, who, run_id)


def _on_the_way_back(delivery: Delivery) -> UnansweredMessage:
    cause = (delivery.error or "").rstrip(".")
    if delivery.state == "failed":
        reason = f"Delivery failed: {cause}. It is kept; `madang outbox retry {delivery.id}` sends it again."
    elif cause:
        reason = f"Delivery failed {delivery.attempts} time(s), and is tried again: {cause}."
    else:
        reason = "It is in the outbox, and a running gateway sends it in its turn."
    to = delivery.destination
    place = f"{to.channel}:{to.account}:{to.to}"
    text = delivery.message.text
    return UnansweredMessage(
        f"outbox:{delivery.id}", "undelivered", delivery.created_at, place, text, reason, None, delivery.run_id
    )
