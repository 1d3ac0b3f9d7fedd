"""What people see of a program's reply while it is written."""

from madang.core.events import Emit, ThinkingDelta
from madang.core.masking import Mask
from madang.models.markup import MarkupSplitter
from madang.models.streamed_text import StreamedText


class Preview:
    """Emits one message's text and thinking, without markup and without what `mask` hides."""

    def __init__(self, emit: Emit, mask: Mask, text: str = "", *, thinks_first: bool) -> None:
        self.text = text  # as the program wrote it
        self._emit = emit
        self._answer = StreamedText(MarkupSplitter(thinks_first=thinks_first), emit)
        self._masked = mask.stream()
        self._masked_thought = mask.stream()

    @property
    def unopened(self) -> bool:
        return self._answer.split.unopened

    def add(self, text: str, *, thinking: bool) -> None:
        if thinking:
            self._think(self._masked_thought.feed(text))
        else:
            self.text += text
            self._answer.feed(self._masked.feed(text))

    def close(self) -> None:
        self._think(self._masked_thought.flush())
        self._answer.feed(self._masked.flush())
        self._answer.close(must_answer=True)

    def _think(self, text: str) -> None:
        if text:
            self._emit(ThinkingDelta(text))
