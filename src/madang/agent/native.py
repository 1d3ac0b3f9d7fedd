"""Our own loop, on a model API."""

from dataclasses import replace
from functools import partial

from madang.agent.history import simplified
from madang.agent.loop import run_turn
from madang.core.events import Emit, Retrying
from madang.core.extensions import Extensions
from madang.core.messages import AssistantMessage
from madang.core.models import ModelError, ModelInfo, ModelRequest, Models
from madang.core.runs import Outcome
from madang.core.turn import Turn


async def metered_reply(
    turn: Turn,
    models: Models,
    model: ModelInfo,
    request: ModelRequest,
    emit: Emit,
    *,
    purpose: str,
    patient: bool = True,
) -> AssistantMessage:
    meter = partial(turn.metered, model, purpose=purpose)
    return await models.reply(turn.run.agent.id, model, request, emit, patient=patient, meter=meter)


class NativeBackend:
    """Advances a turn with Madang's own loop."""

    def __init__(self, models: Models, extensions: Extensions) -> None:
        self._models = models
        self._extensions = extensions

    async def advance(self, turn: Turn, model: ModelInfo, *, last_resort: bool) -> Outcome:
        return await run_turn(turn.transcript, lambda: self._ask(turn, model, last_resort), turn.tools)

    async def _ask(self, turn: Turn, model: ModelInfo, patient: bool) -> AssistantMessage:
        for prepare in self._extensions.before_model:
            await prepare(turn, model)
        request = turn.request(model)
        try:
            return await self._call(turn, model, request, patient)
        except ModelError as error:
            # One block that a provider will not take back must not make the whole session unusable.
            if error.kind != "request" or (plain := simplified(request.messages)) == list(request.messages):
                raise
        turn.emit(Retrying(str(model), "The request was refused; trying it without images and thinking."))
        return await self._call(turn, model, replace(request, messages=plain, thinking="off"), patient)

    async def _call(self, turn: Turn, model: ModelInfo, request: ModelRequest, patient: bool) -> AssistantMessage:
        return await metered_reply(turn, self._models, model, request, turn.emit, purpose="reply", patient=patient)
