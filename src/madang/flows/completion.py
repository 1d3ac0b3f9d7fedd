"""What follows the end of a step or of a whole flow."""

from dataclasses import dataclass, replace

from madang.core.identity import SessionKey
from madang.core.runs import Input, Outcome, Result, Run
from madang.flows import STEP
from madang.runtime.services import Services
from madang.tasks import TaskLedger
from madang.triggers.outside_runs import OutsideRuns


def keep_step_reply(run: Run, outcome: Outcome) -> Outcome:
    """A step's reply is for its flow, and is not delivered."""
    if run.input.trigger != STEP or outcome.status != "ok":
        return outcome
    return replace(outcome, text="" if outcome.silent else outcome.text, silent=True)


@dataclass(frozen=True, slots=True)
class FlowCompletion:
    """The completion handlers of flows and their steps."""

    services: Services
    outside_runs: OutsideRuns

    async def step_ended(self, input: Input, _: Result) -> None:
        await self.services.runtime.nudge(SessionKey.parse(input.data["flowSession"]))

    async def flow_ended(self, input: Input, result: Result) -> None:
        if result.outcome.status == "ok":
            return
        for session in await TaskLedger(self.services.store).cancel_below(result.run_id):
            await self.services.runtime.nudge(session)
        if result.outcome.status != "stopped" and not input.destination:
            await self.outside_runs.alert(input.session.agent, f"flow:{result.run_id}", result.outcome.text)
