"""What a run's context holds: the outside text, and the owner's own words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from madang.core.attached import is_attached, own_words
from madang.core.identity import OWNER_CALLER
from madang.core.messages import Entry, Summary, ToolResult, UserMessage, text_of
from madang.core.outside import marked_passages, without_outside
from madang.core.provenance import Provenance, Source, distinct, retold
from madang.core.runs import Run
from madang.core.tools import ToolContext
from madang.provenance.marks import of_entry, of_input

_CARRIED_MESSAGES = 20
_CARRIED_CHARS = 4000


@dataclass(frozen=True, slots=True)
class OutsideText:
    """A source with its text. If `source.retold`, a model wrote the text, so a link in it is not "as it was given"."""

    source: Source
    text: str


class ContextMarks:
    """The marks of some entries, as they count in a run of `caller`. Everything is oldest first."""

    def __init__(self, entries: Iterable[Entry], caller: str = OWNER_CALLER, name: str = "") -> None:
        self.name = name  # the caller's, as the chat shows it
        self._caller = caller
        self._marked = [(it, of_entry(it)) for it in entries if isinstance(it, UserMessage | ToolResult | Summary)]

    @classmethod
    def of(cls, ctx: ToolContext) -> "ContextMarks":
        return cls.of_run(ctx.run, ctx.history)

    @classmethod
    def of_run(cls, run: Run, entries: Sequence[Entry]) -> "ContextMarks":
        """A run that needs no model may commit no message, so its input is counted too."""
        input = run.input
        if not (input.uses_model and entries):
            entries = [*entries, UserMessage(input.content, provenance=of_input(input))]
        sender = run.authority.sender
        return cls(entries, run.authority.caller, (sender and sender.name) or "")

    def without_people(self) -> "ContextMarks":
        """For notes that several people write, where what one of them said is no more foreign than the rest."""
        kept = (
            replace(entry, provenance=replace(mark, sources=tuple(it for it in mark.sources if not it.caller)))
            for entry, mark in self._marked
        )
        return ContextMarks(kept, self._caller, self.name)

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        """Empty if the context holds no outside text. A person's words are not outside text in their own run."""
        return distinct(it for _, mark in self._marked for it in mark.sources if it.caller != self._caller)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(source.label for source in self.sources))

    @cached_property
    def outside(self) -> list[OutsideText]:
        return [
            OutsideText(source, _text_from(source, entry, mark))
            for entry, mark in self._marked
            for source in mark.sources
            if source.caller != self._caller
        ]

    @cached_property
    def owner_words(self) -> list[str]:
        """One text for each message, without what it forwards, quotes or attaches."""
        return list(self._words_of(OWNER_CALLER))

    @cached_property
    def own_words(self) -> list[str]:
        """The words of whoever started the run: the owner's, or a guest's in that guest's run."""
        return list(self._words_of(self._caller))

    def handed_on(self, *, approved: bool = False) -> Provenance:
        """The mark for a text that the model writes now: a task, a job, a summary. `approved`: the owner vouched."""
        words = tuple(text[:_CARRIED_CHARS] for text in self.owner_words[-_CARRIED_MESSAGES:])
        if approved:
            return Provenance((), self._caller, words)
        sources = retold(source for _, mark in self._marked for source in mark.sources)
        return Provenance(sources, "" if self.sources else self._caller, words)

    def _words_of(self, caller: str) -> Iterator[str]:
        for entry, mark in self._marked:
            if caller == OWNER_CALLER:
                yield from mark.owner_words
            typed = isinstance(entry, UserMessage) and mark.author == caller and own_words(entry.content)
            if typed and (words := without_outside(typed).strip()):
                yield words


def _text_from(source: Source, entry: UserMessage | ToolResult | Summary, mark: Provenance) -> str:
    if isinstance(entry, Summary):
        return entry.text
    if isinstance(entry, ToolResult) or not mark.author or source.kind == "person":
        return text_of(entry.content)
    if source.kind == "attachment":
        return text_of(tuple(part for part in entry.content if is_attached(part)))
    return entry.preamble if source.kind == "quote" else "\n".join(marked_passages(text_of(entry.content)))
