"""A CommonMark parser adjusted for chat: CJK-aware emphasis, and no syntax that makes text vanish."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis, strikethrough

InlineRule = Callable[[StateInline, bool], bool]

# Any other scheme stays literal text: on Slack and Telegram a link's target can be a mention.
_SAFE_LINK = re.compile(r"https?://[^\s/]|mailto:\S", re.IGNORECASE)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_LINK.match(url))


@cache
def parser() -> MarkdownIt:
    markdown = _Parser("js-default").disable("reference")
    markdown.inline.ruler.at("emphasis", _cjk_aware(emphasis.tokenize))
    markdown.inline.ruler.at("strikethrough", _cjk_aware(strikethrough.tokenize))
    return markdown


def _cjk_aware(rule: InlineRule) -> InlineRule:
    """CommonMark wants a space beside `**` that touches punctuation, which `**마감(금요일)**은` cannot have."""

    def tokenize(state: StateInline, silent: bool) -> bool:
        start = state.pos
        known = len(state.delimiters)
        if not rule(state, silent):
            return False
        before = state.src[start - 1] if start else " "
        after = state.src[state.pos] if state.pos < state.posMax else " "
        # An underscore inside a word is part of a name in any script.
        if state.src[start] != "_" and (_is_cjk(before) or _is_cjk(after)):
            for delimiter in state.delimiters[known:]:
                delimiter.open = not after.isspace()
                delimiter.close = not before.isspace()
        return True

    return tokenize


def _is_cjk(character: str) -> bool:
    vowel_or_final_jamo = "\u1160" <= character <= "\u11ff"
    return vowel_or_final_jamo or unicodedata.east_asian_width(character) in ("W", "F", "H")
