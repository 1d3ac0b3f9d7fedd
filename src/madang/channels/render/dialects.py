"""Each service's markup, written from styled runs."""

import html
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from madang.channels.render.runs import Run, Style, merged, spell_out_links, text_of
from madang.channels.render.splitting import Format, utf8_bytes, utf16_units

_GAP = "\u200b"  # a zero-width space: it parts what a service would read as one token
_NESTING = ("link", "bold", "italic", "strike", "code")  # outermost first
_UNSTYLED = Style()
_EDGES = re.compile(r"(\s*)(.*\S|)(\s*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Markup:
    """A markup language whose spans nest, and end with their line."""

    escape: Callable[[str], str]
    code: Callable[[str], str]  # from raw text
    fence: Callable[[str, str], str]  # from raw text and its language
    link: Callable[[str, str], str]  # from a written label and a raw address
    quote: Callable[[str], str]  # from written lines
    marks: dict[str, tuple[str, str]]  # what opens and closes bold, italic and strike
    touching: Callable[[str, str], bool] = lambda _left, _right: False  # whether a span's edge needs a gap

    def __call__(self, runs: Sequence[Run]) -> str:
        blocks = []
        for (fence, quoted), group in groupby(runs, lambda run: (run.style.fence, run.style.quote)):
            block = list(group)
            if fence is not None:
                blocks.append(self.fence(text_of(block), fence))
            else:
                text = "\n".join(self._spans(line, _NESTING) for line in _lines(block))
                blocks.append(self.quote(text) if quoted else text)
        return "".join(blocks)

    def _spans(self, runs: list[Run], kinds: tuple[str, ...]) -> str:
        if not kinds or (len(runs) == 1 and runs[0].style == _UNSTYLED):
            return self.escape(text_of(runs))
        written = ""
        for value, group in groupby(runs, lambda run: getattr(run.style, kinds[0])):
            span = list(group)
            piece = self._span(span, kinds, value) if value else self._spans(span, kinds[1:])
            written += _GAP + piece if written and piece and self.touching(written[-1], piece[0]) else piece
        return written

    def _span(self, runs: list[Run], kinds: tuple[str, ...], value: str) -> str:
        kind = kinds[0]
        inner = text_of(runs) if kind == "code" else self._spans(runs, kinds[1:])
        # A marker beside a space is not a marker.
        edges = _EDGES.fullmatch(inner)
        if not edges or not edges[2]:
            return inner
        before, core, after = edges.groups()
        if kind == "code":
            return before + self.code(core) + after
        if kind == "link":
            return before + self.link(core, value) + after
        return before + core.join(self.marks[kind]) + after


def _lines(runs: Iterable[Run]) -> list[list[Run]]:
    lines: list[list[Run]] = [[]]
    for run in runs:
        first, *others = run.text.split("\n")
        lines[-1].append(Run(first, run.style))
        lines += ([Run(text, run.style)] for text in others)
    return [merged(line) for line in lines]


def _prefixed(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.split("\n"))


def _unfenced(code: str) -> str:
    """Neither Slack nor Discord has longer fences, so three backticks in code must not read as its end."""
    return re.sub(r"``(?=`)", "``" + _GAP, code)


def _entities(text: str) -> str:
    return html.escape(text, quote=False)


def _write_plain(runs: Sequence[Run]) -> str:
    blocks = groupby(spell_out_links(runs), lambda run: run.style.quote)
    return "".join(_prefixed(text_of(group)) if quoted else text_of(group) for quoted, group in blocks)


PLAIN = Format(_write_plain, limit=4000, measure=utf16_units, monospace=False)


def _needs_space(left: str, right: str) -> bool:
    """For a service that reads a marker only at the edge of a word."""
    return not (left.isspace() or right.isspace() or right in ".,:;!?")


# Escaping `<` is what defuses <!channel> and <@U1>. An edit is refused past 4,000 bytes, so bytes are the unit.
SLACK = Format(
    Markup(
        escape=_entities,
        code=lambda code: _entities(_unfenced(code)) if "`" in code else f"`{_entities(code)}`",
        fence=lambda code, _: f"```\n{_entities(_unfenced(code))}\n```",
        link=lambda label, address: f"<{_entities(address)}|{label}>",
        quote=_prefixed,
        marks={"bold": ("*", "*"), "italic": ("_", "_"), "strike": ("~", "~")},
        touching=_needs_space,
    ),
    limit=3900,
    measure=utf8_bytes,
)

# WhatsApp has no escapes, and no links with a label.
_WHATSAPP_MARKUP = Markup(
    escape=str,
    code=lambda code: _unfenced(code) if "`" in code else f"`{code}`",
    fence=lambda code, _: f"```{_unfenced(code)}```",
    link=lambda label, _: label,
    quote=_prefixed,
    marks={"bold": ("*", "*"), "italic": ("_", "_"), "strike": ("~", "~")},
    touching=_needs_space,
)
WHATSAPP = Format(lambda runs: _WHATSAPP_MARKUP(spell_out_links(runs)), limit=4096, measure=utf16_units)

_DISCORD_SYNTAX = re.compile(r"(https?://[^\s<`]+)|[\\*_~`|]|\](?=\()|^(?:>|#|-#)")


def _escape_discord(text: str) -> str:
    # A backslash inside a bare address would become part of it.
    escaped = _DISCORD_SYNTAX.sub(lambda found: found[1] or "\\" + found[0], text)
    return re.sub(r"@(?=everyone|here|&\d)", "@" + _GAP, escaped)


def _discord_link(label: str, address: str) -> str:
    # Discord does not mask one address with another.
    if label.startswith(("http://", "https://")):
        return label if label == address else f"{label} ({_escape_discord(address)})"
    return f"[{label}]({_escape_discord(address.replace(')', '%29'))})"


DISCORD = Format(
    Markup(
        escape=_escape_discord,
        code=lambda code: f"`` {code.replace('``', f'`{_GAP}`{_GAP}')} ``" if "`" in code else f"`{code}`",
        fence=lambda code, language: f"```{language}\n{_unfenced(code)}\n```",
        link=_discord_link,
        quote=_prefixed,
        marks={"bold": ("**", "**"), "italic": ("*", "*"), "strike": ("~~", "~~")},
        touching=lambda left, right: left == right and left in "*`",
    ),
    limit=2000,
    measure=utf16_units,
)

_TELEGRAM_ENTITIES = 100
_TELEGRAM_MARKUP_BYTES = 32_000


def strip_html(written: str) -> str:
    """What a reader sees of text written for Telegram."""
    return html.unescape(re.sub(r"<[^>]*>", "", written))


def _telegram_fence(code: str, language: str) -> str:
    if language:
        return f'<pre><code class="language-{language}">{_entities(code)}</code></pre>'
    return f"<pre>{_entities(code)}</pre>"


# For `parse_mode="HTML"`. Telegram counts the text that is left when the tags are gone.
TELEGRAM = Format(
    Markup(
        escape=_entities,
        code=lambda code: f"<code>{_entities(code)}</code>",
        fence=_telegram_fence,
        link=lambda label, address: f'<a href="{html.escape(address)}">{label}</a>',
        quote=lambda text: f"<blockquote>{text}</blockquote>",
        marks={"bold": ("<b>", "</b>"), "italic": ("<i>", "</i>"), "strike": ("<s>", "</s>")},
    ),
    limit=4096,
    measure=lambda written: utf16_units(strip_html(written)),
    accepts=lambda written: written.count("</") <= _TELEGRAM_ENTITIES and utf8_bytes(written) <= _TELEGRAM_MARKUP_BYTES,
)
