"""What a message does when its session is busy: steer, followup, collect or interrupt."""

from dataclasses import replace
from typing import cast

from madang.config.live import LiveConfig
from madang.core.codec import Json
from madang.core.runs import Input, QueueMode


class QueuePolicy:
    """Finds the queue mode that applies to an input."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config

    def mode(self, settings: Json, input: Input) -> QueueMode:
        if input.options.queue:
            return input.options.queue
        if input.trigger != "chat":
            return "followup"
        queue = self._config.current.messages.queue
        sender = input.authority.sender
        by_channel = queue.by_channel.get(sender.channel) if sender else None
        return cast(QueueMode, settings.get("queue") or by_channel or queue.mode)

    def collects(self, settings: Json, first: Input, later: Input) -> bool:
        # What an interrupt overtook is answered together with it, not dropped.
        return self.mode(settings, later) in ("collect", "interrupt") and _alike(first, later)

    def steers(self, settings: Json, first: Input, later: Input) -> bool:
        return self.mode(settings, later) == "steer" and _alike(first, later)

    def interrupts(self, settings: Json, running: Input, new: Input) -> bool:
        may = new.authority.owner or new.authority.sender == running.authority.sender
        return self.mode(settings, new) == "interrupt" and running.trigger == new.trigger and may


def _alike(first: Input, later: Input) -> bool:
    """A run has one authority and one destination, so words from someone else can never ride on its rights."""
    return (
        (first.trigger, first.authority, first.directive) == (later.trigger, later.authority, later.directive)
        and first.route.runtime == later.route.runtime
        and (first.destination and first.destination.lane) == (later.destination and later.destination.lane)
        and later.uses_model
        and not later.options.fresh
        and replace(first.options, queue=None, fresh=False) == replace(later.options, queue=None)
    )
