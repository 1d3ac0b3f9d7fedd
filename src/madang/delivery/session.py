"""Delivery into a session."""

from dataclasses import replace

from madang.core.delivery import Delivery, DeliveryError, SaveProgress
from madang.core.errors import NotFoundError
from madang.core.identity import OWNER_AUDIENCE, SessionKey
from madang.core.runs import Intake
from madang.handlers.note import note_input


async def send_to_session(intake: Intake, delivery: Delivery, _: SaveProgress) -> None:
    """For someone who has only a terminal or the dashboard: both show what happens in a session."""
    to = delivery.destination
    note = note_input(f"note:{delivery.key}", SessionKey(to.account, to.to), delivery.message.text, OWNER_AUDIENCE)
    try:
        await intake.submit(replace(note, parent_run=delivery.run_id))
    except NotFoundError as error:
        raise DeliveryError(str(error), permanent=True) from None
