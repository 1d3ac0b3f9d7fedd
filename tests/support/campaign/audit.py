"""Holds what people sent and saw against what the model was sent and what the gateway stored."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.campaign.cast import PERSONAS, WORD, Actor, CampaignChat, CampaignMessage

_UNFINISHED = """
    SELECT 'input of ' || session FROM inbox WHERE state <> 'done'
    UNION ALL SELECT 'post to ' || lane FROM outbox WHERE state = 'pending'
    UNION ALL SELECT 'sub-agent ' || label FROM delegations WHERE ended_at IS NULL
"""
_ENDINGS = """
    SELECT inbox.body, inbox.session, runs.outcome, outbox.state FROM inbox
    LEFT JOIN runs ON runs.id = inbox.run_id LEFT JOIN outbox ON outbox.run_id = runs.id AND outbox.state = 'sent'
    WHERE runs.trigger = 'chat' GROUP BY inbox.id
"""
_REPORTS = "SELECT body FROM inbox WHERE source_id LIKE 'report:%'"
_DUE_AGAIN = """
    SELECT name, due_at, COUNT(*) FROM job_runs WHERE name LIKE 'did-%' GROUP BY name, due_at HAVING COUNT(*) > 1
"""
# What a fault may honestly do to a turn, if its sender is told.
_EXCUSES = ("rate_limit", "overloaded", "network", "malformed", "timeout", "crash")


@dataclass
class Audit:
    """Checks the campaign's invariants."""

    database: Path
    actor: Actor
    chats: list[CampaignChat]
    relived: list[tuple[float, float]]  # the stretches of time that the clock was set back over

    def rows(self, sql: str) -> list[Any]:
        with closing(sqlite3.connect(f"file:{self.database}?mode=ro", uri=True, timeout=30)) as connection:
            return connection.execute(sql).fetchall()

    def count(self, rows: str) -> int:
        return int(self.rows(f"SELECT COUNT(*) FROM {rows}")[0][0])

    def unfinished(self, messages: list[CampaignMessage]) -> list[str]:
        newest = self.rows(f"SELECT body FROM inbox ORDER BY id DESC LIMIT {20 * len(messages) + 100}")
        stored = {found[0] for (body,) in newest for found in WORD.finditer(body)}
        missing = [f"{each.word} to {each.chat}" for each in messages if each.word not in stored]
        return missing + [what for (what,) in self.rows(_UNFINISHED)]

    async def judge(self, probes: list[CampaignMessage]) -> tuple[Counter[str], list[str]]:
        """What happened, and each broken promise."""
        shown = {chat: [each.text for each in await chat.shown()] for chat in self.chats}
        tally: Counter[str] = Counter()
        broken = [*self._messages(shown, tally), *self._tools(tally), *self._later_work(shown, tally)]
        for chat, texts in shown.items():
            broken += self._chat(chat, texts, tally)
        broken += [f"unusable: {each.chat}" for each in probes if not _has(shown[each.chat], "ack", each.kind, each)]
        broken += [f"crossed: {each}" for each in self.actor.crossings]
        broken += [f"lost: {e}" for (e,) in self.rows("SELECT error FROM outbox WHERE state = 'failed'")]
        broken += [f"damaged: {e}" for (e,) in self.rows("PRAGMA integrity_check") if e != "ok"]
        tally["compactions"] = self.count("""entries WHERE body LIKE '%"type":"summary"%'""")
        return tally, broken

    def _messages(self, shown: dict[CampaignChat, list[str]], tally: Counter[str]) -> Iterator[str]:
        endings: dict[str, list[tuple[str, Any, str | None]]] = {}
        for body, session, outcome, posted in self.rows(_ENDINGS):
            if word := WORD.search(json.dumps(json.loads(body)["content"])):
                endings.setdefault(word[0], []).append((session, json.loads(outcome or "{}"), posted))
        for message in self.actor.messages:
            if len(found := endings.get(message.word, [])) != 1:
                yield f"lost or doubled: {message.word} to {message.chat} was taken {len(found)} times"
                continue
            session, outcome, posted = found[0]
            if not session.startswith(f"agent:{message.chat.persona}:"):
                yield f"crossed: {message.word} to {message.chat} went to {session}"
            if outcome.get("status") == "ok" and outcome["text"] in shown[message.chat]:
                if message.number in self.actor.had.get(outcome["text"], ()):
                    tally["answered"] += 1
                else:
                    yield f"lost: the model did not have {message.word} word for word when it answered"
            elif posted and outcome.get("error_kind") in _EXCUSES:
                tally["told of a failure"] += 1
            else:
                yield f"lost: {message.word} to {message.chat} ended as {outcome}"

    def _chat(self, chat: CampaignChat, texts: list[str], tally: Counter[str]) -> Iterator[str]:
        messages = self.actor.messages
        words = [(verb, kind, messages[int(n)]) for text in texts for verb, kind, n in WORD.findall(text)]
        answered = list(dict.fromkeys(m.number for verb, kind, m in words if (verb, kind) == ("ack", m.kind)))
        read = [number for number in self.actor.read if messages[number].chat == chat]
        for what, numbers in (("read", read), ("answered", answered)):
            if numbers != sorted(numbers):
                yield f"out of order: {chat} {what} {numbers}"
        yield from (f"crossed: {m.word} was shown by {chat}" for _, _, m in words if m.chat.audience != chat.audience)
        others = [f"persona-{name}" for name in PERSONAS if name != chat.persona]
        yield from (f"crossed: {chat} said {text}" for text in texts if any(name in text for name in others))
        replies = [text for text in texts if text.startswith("persona-")]
        tally[f"shown twice on {chat.service.channel}"] += (doubled := len(replies) - len(set(replies)))
        if doubled and "exactly_once" in chat.service.abilities:
            yield f"doubled: {chat} showed {[text for text, times in Counter(replies).items() if times > 1]}"

    def _tools(self, tally: Counter[str]) -> Iterator[str]:
        marks = Counter(Path(self.actor.marks).read_text().split())
        tally["commands"] = len(marks)
        yield from (f"repeated: {mark} ran {times} times" for mark, times in marks.items() if times > 1)
        yield from (f"lost: {mark} was reported but left no mark" for mark in self.actor.finished - set(marks))

    def _later_work(self, shown: dict[CampaignChat, list[str]], tally: Counter[str]) -> Iterator[str]:
        children = Counter(label for (label,) in self.rows("SELECT label FROM delegations"))
        reports = Counter(json.loads(body)["data"]["name"] for (body,) in self.rows(_REPORTS))
        tally["sub-agents"] = len(children)
        tally["job runs"] = self.count("job_runs WHERE name LIKE 'did-%'")
        for label, times in children.items():
            if (times, reports[label]) != (1, 1):
                yield f"lost or repeated: {label} started {times} times and reported {reports[label]} times"
        for name, due, times in self.rows(_DUE_AGAIN):
            if times > 1 + sum(start <= due <= end for start, end in self.relived):
                yield f"repeated: {name} ran {times} times for one due time"
        runs = self.rows("SELECT name, status FROM job_runs")
        for message in self.actor.messages:
            statuses = [status for name, status in runs if name == f"did-remind-{message.number}"]
            if statuses.count("ok") > 1:
                yield f"repeated: the reminder of {message.word} ran as {statuses}"
            elif "ok" in statuses and not _has(shown[message.chat], "ack", "job", message):
                yield f"lost: the reminder of {message.word} ran and was not shown"
            elif not statuses and _has(shown[message.chat], "ack", "remind", message):
                yield f"lost: the reminder of {message.word} never ran"


def _has(texts: list[str], verb: str, kind: str, message: CampaignMessage) -> bool:
    return any(f"{verb}-{kind}-{message.number}" in text.split() for text in texts)
