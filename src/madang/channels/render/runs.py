"""Styled text: what every service's markup is written from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby


@dataclass(frozen=True, slots=True)
class Style:
    """How a span of text is formatted."""

    bold: bool = False
    italic: bool = False
    strike: bool = False
    code: bool = False
    link: str = ""
    quote: bool = False
    fence: str | None = None  # set inside a code block: its language, or ""


@dataclass(frozen=True, slots=True)
class Run:
    """A span of text in one style."""

    text: str
    style: Style = Style()


def text_of(runs: Iterable[Run]) -> str:
    return "".join(run.text for run in runs)


def merged(runs: Iterable[Run]) -> list[Run]:
    """Join neighbours of one style, and drop empty runs."""
    filled = (run for run in runs if run.text)
    return [Run(text_of(group), style) for style, group in groupby(filled, lambda run: run.style)]


def sliced(runs: Sequence[Run], start: int, end: int) -> list[Run]:
    """The runs that cover `text_of(runs)[start:end]`."""
    found = []
    position = 0
    for run in runs:
        if position >= end:
            break
        if text := run.text[max(start - position, 0) : end - position]:
            found.append(Run(text, run.style))
        position += len(run.text)
    return found


def spell_out_links(runs: Iterable[Run], longer_than: int = 0) -> list[Run]:
    """Turn links into `label (address)`, for places that cannot hold one."""
    result: list[Run] = []
    for link, group in groupby(runs, lambda run: run.style.link):
        linked = list(group)
        if len(link) <= longer_than:
            result += linked
            continue
        label = [Run(run.text, replace(run.style, link="")) for run in linked]
        result += label
        if text_of(label) not in (link, link.removeprefix("mailto:")):
            result.append(Run(f" ({link})", Style(quote=label[0].style.quote)))
    return merged(result)
