"""Text that needs no model: a fixed message as a run's result, and delivery into a session."""

from dataclasses import replace

from madang.core.delivery import Delivery, DeliveryError, SaveProgress
from madang.core.errors import NotFoundError
from madang.core.identity import OWNER_AUDIENCE, Authority, Route, SessionKey
from madang.core.messages import Text, UserMessage
from madang.core.models import ModelInfo
from madang.core.outside import mark_outside
from madang.core.runs import Input, Intake, Outcome, RunOptions
from madang.core.turn import Turn
from madang.memory.outside import run_read_outside
from madang.store import Store
from madang.store.channel_log import ChannelLog
from madang.store.history import History

BACKEND = "note"
NOTICE = "notice"
_PREAMBLE = "The user did not write this. Scheduled or background work produced it"


def note_input(source_id: str, session: SessionKey, text: str, audience: str, shown: bool = True) -> Input:
    """Adds the text to the session's history, where the agent's next turn finds it."""
    return Input(
        source_id,
        Route(session, "delivery"),
        (Text(text),),
        Authority("schedule", owner=False, audience=audience, attended=False),
        NOTICE,
        preamble=_PREAMBLE + (", and the user was shown it." if shown else "."),
        options=RunOptions(backend=BACKEND, prompt="none"),
    )


class NoteBackend:
    """The input's text is the result, and stays in the session's history."""

    def __init__(self, store: Store, chats: ChannelLog) -> None:
        self._runs = store.runs
        self._history = History(store.db)
        self._chats = chats

    async def advance(self, turn: Turn, model: ModelInfo, *, last_resort: bool) -> Outcome:
        input = turn.run.input
        if not turn.transcript.of_run:
            source = await self._outside_source(input.parent_run) if input.trigger == NOTICE else None
            content = (Text(mark_outside(input.text, source)),) if source else input.content
            await turn.transcript.commit(UserMessage(content, input.preamble, input.trigger))
        if input.trigger == NOTICE and input.parent_run:  # or the chat that it was posted in would bring it again
            await self._chats.claim_unseen(turn.run, input.source_id, [f"run:{input.parent_run}"])
        return Outcome("ok", input.text)

    async def _outside_source(self, run_id: str | None) -> str | None:
        """A run that read outside text may repeat it, and later turns here have more rights than that run had."""
        if not run_id or not (inputs := await self._runs.inputs(run_id)):
            return None
        first = inputs[0]
        if first.authority.origin != "outside" and not await run_read_outside(self._history, first.session, run_id):
            return None
        return f"the result of {first.data.get('name', first.trigger)}"


class SessionSender:
    """For someone who has only a terminal or the dashboard: both show what happens in a session."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    async def __call__(self, delivery: Delivery, _: SaveProgress) -> None:
        to = delivery.destination
        note = note_input(f"note:{delivery.key}", SessionKey(to.account, to.to), delivery.message.text, OWNER_AUDIENCE)
        try:
            await self._intake.submit(replace(note, parent_run=delivery.run_id))
        except NotFoundError as error:
            raise DeliveryError(str(error), permanent=True) from None
