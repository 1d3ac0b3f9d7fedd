"""For services that take each message twice: as HTML, and as plain text for readers without it."""

import html
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from madang.channels.contract import Part
from madang.channels.render.dialects import PLAIN, Markup
from madang.channels.render.runs import Run, merged
from madang.channels.render.splitting import Format
from madang.core.links import links_of


def _escape(text: str) -> str:
    return html.escape(text, quote=False)


def _fence(code: str, language: str) -> str:
    kind = f' class="language-{language}"' if language else ""
    return f"<pre><code{kind}>{_escape(code)}</code></pre>".replace("\n", "&#10;")


_HTML = Markup(
    escape=_escape,
    code=lambda code: f"<code>{_escape(code)}</code>",
    fence=_fence,
    link=lambda label, address: f'<a href="{html.escape(address)}">{label}</a>',
    quote=lambda text: f"<blockquote>{text}</blockquote>",
    marks={"bold": ("<strong>", "</strong>"), "italic": ("<em>", "</em>"), "strike": ("<del>", "</del>")},
)


# Element previews every link but those inside code, where one can still be clicked.
_HTML_WITHOUT_PREVIEWS = replace(_HTML, link=lambda label, address: f"<code>{_HTML.link(label, address)}</code>")


def _linked(runs: Sequence[Run]) -> Iterator[Run]:
    """With bare addresses as links, since the reader's client would make them so."""
    for run in runs:
        style = run.style
        done = 0
        for start, end, address in () if style.link or style.code or style.fence is not None else links_of(run.text):
            yield Run(run.text[done:start], style)
            yield Run(run.text[start:end], replace(style, link=address))
            done = end
        yield Run(run.text[done:], style)


def _write_both(runs: Sequence[Run], *, links_as_code: bool) -> str:
    text = PLAIN.write(runs)
    marked = _HTML_WITHOUT_PREVIEWS(merged(_linked(runs))) if links_as_code else _HTML(runs)
    return json.dumps([text, "" if marked == _escape(text) else marked.replace("\n", "<br>")])


def html_parts(
    markdown: str, *, characters: int, json_bytes: int, limit: int | None = None, links_as_code: bool = False
) -> list[Part]:
    """Plain parts, with `data["html"]` where there is markup. `json_bytes` bounds both together, as ASCII JSON."""
    write = partial(_write_both, links_as_code=links_as_code)
    both = Format(write, characters, lambda it: len(json.loads(it)[0]), lambda it: len(it) <= json_bytes)
    written = map(json.loads, both.within(limit).split(markdown))
    return [Part(text, {"html": marked} if marked else {}) for text, marked in written]
