"""Keeps secrets out of a turn's live updates, even one that is split between two deltas."""

from dataclasses import replace

from madang.core.events import Emit, Notice, Retrying, TextDelta, ThinkingDelta, ToolStarted, Update, Waiting
from madang.core.masking import Mask


class MaskedEmit:
    """Emits a turn's events with known secrets hidden."""

    def __init__(self, mask: Mask, emit: Emit) -> None:
        self._mask = mask
        self._emit = emit
        self._kind: type[TextDelta | ThinkingDelta] = TextDelta
        self._stream = mask.stream()

    def __call__(self, update: Update) -> None:
        if isinstance(update, TextDelta | ThinkingDelta):
            if type(update) is not self._kind:
                self.flush()
                self._kind = type(update)
            if text := self._stream.feed(update.text):
                self._emit(self._kind(text))
            return
        if isinstance(update, Retrying):
            self._stream = self._mask.stream()
        self.flush()
        match update:
            case Notice(text):
                update = Notice(self._mask.text(text))
            case Waiting() | Retrying():
                update = replace(update, reason=self._mask.text(update.reason))
            case ToolStarted():
                update = replace(update, arguments=self._mask.data(update.arguments))
        self._emit(update)

    def flush(self) -> None:
        if text := self._stream.flush():
            self._emit(self._kind(text))
