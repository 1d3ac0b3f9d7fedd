"""Local servers often pass a model's `<think>...</think>` through as part of its answer."""

from madang.models.draft import Draft

_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "<thought>": "</thought>"}
_LONE_CLOSE = "\n</think>\n"


class ThinkTags:
    """Splits streamed text into thinking and answer. Only a tag that opens the reply counts: later ones are prose."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._held = ""
        self._closing = ""
        self._answering = False

    def feed(self, piece: str) -> None:
        if self._answering:
            return self._draft.add("text", "text", piece)
        self._held += piece
        while self._held and (self._think() if self._closing else self._begin()):
            pass
        return None

    def close(self) -> None:
        held = self._held
        self._held = ""
        if held:
            self._draft.add(*(("tagged", "thinking") if self._closing else ("text", "text")), held)
        # Some chat templates write the opening tag into the prompt, so the reply has only the closing one.
        if (answer := self._draft.parts.get("text")) and "tagged" not in self._draft.parts:
            thought, tag, rest = "".join(answer.pieces).partition(_LONE_CLOSE)
            if tag and "<think>" not in thought and "```" not in thought:
                self._draft.part("tagged", "thinking").pieces = [thought]
                answer.pieces = [rest.lstrip()]

    def _begin(self) -> bool:
        start = self._held.lstrip()
        for opening, closing in _TAGS.items():
            if start.startswith(opening):
                self._held = start.removeprefix(opening)
                self._closing = closing
                return True
        if not any(opening.startswith(start) for opening in _TAGS):
            answer = start if "tagged" in self._draft.parts else self._held
            self._held = ""
            self._answering = True
            self._draft.add("text", "text", answer)
        return False

    def _think(self) -> bool:
        thought, closed, self._held = self._held.partition(self._closing)
        if closed:
            self._closing = ""
        elif (start := thought.rfind("<")) >= 0 and self._closing.startswith(thought[start:]):
            self._held = thought[start:]
            thought = thought[:start]
        self._draft.add("tagged", "thinking", thought)
        return bool(closed)
