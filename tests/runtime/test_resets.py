from datetime import datetime
from pathlib import Path

import pytest

from madang.config.home import Home
from madang.config.loading.loader import parse_config
from madang.core.identity import Authority, Peer, Route, Sender, SessionKey
from madang.core.runs import Input
from madang.runtime.resets import due_reset


def due(session, last, now, *, zone="Asia/Seoul", channel="slack", kind="direct", rest="main", origin="channel"):
    home = Home(Path("/nowhere"), Path("/nowhere/madang.json"))
    config = parse_config({"session": session, "agents": {"defaults": {"userTimezone": zone}}}, home)
    authority = Authority(origin, False, "someone", Sender(channel, "default", "1"), Peer(kind, "1"))
    input = Input("id", Route(SessionKey("main", rest), "default"), (), authority)
    last, now = (datetime.fromisoformat(f"2027-{moment}").timestamp() for moment in (last, now))
    return due_reset(config, input, last_activity=last, now=now)


@pytest.mark.parametrize(
    ("reset", "last", "now", "expected"),
    [
        ({}, "01-01T12:00+09", "06-01T12:00+09", None),
        ({"mode": "none", "idleMinutes": 1}, "01-01T12:00+09", "06-01T12:00+09", None),
        ({"mode": "daily"}, "01-01T03:59+09", "01-01T04:00+09", "daily"),
        ({"mode": "daily"}, "01-01T04:00+09", "01-02T03:59+09", None),
        ({"atHour": 0}, "01-01T23:59+09", "01-02T00:01+09", "daily"),
        ({"idleMinutes": 30}, "01-01T03:50+09", "01-01T04:19+09", None),
        ({"mode": "idle"}, "01-01T12:00+09", "01-01T13:01+09", "idle"),
        ({"mode": "daily", "idleMinutes": 30}, "01-01T03:00+09", "01-01T05:00+09", "idle"),
        ({"mode": "daily", "idleMinutes": 30}, "01-01T03:45+09", "01-01T05:00+09", "daily"),
        ({"mode": "daily", "idleMinutes": 30}, "01-02T12:00+09", "01-01T12:00+09", None),
    ],
)
def test_a_session_resets_at_its_hour_or_after_silence_whichever_is_first(reset, last, now, expected):
    assert due({"reset": reset}, last, now) == expected


def test_the_daily_reset_comes_once_on_the_days_that_clocks_change():
    def at(hour, last, now):
        return due({"reset": {"atHour": hour}}, last, now, zone="America/New_York")

    assert at(2, "03-14T01:30-05", "03-14T03:00-04") == "daily"
    assert at(1, "11-07T01:10-04", "11-07T01:20-05") is None


def test_channel_beats_type_which_beats_the_general_policy_and_schedules_never_reset():
    session = {
        "reset": {"idleMinutes": 10},
        "resetByType": {"group": {"idleMinutes": 999}, "thread": {"idleMinutes": 5}},
        "resetByChannel": {"Discord": {"mode": "none"}},
    }
    cases = [{}, {"kind": "channel"}, {"kind": "group", "rest": "x:thread:1"}, {"channel": "discord"}]
    answers = [due(session, "01-01T12:00Z", "01-01T13:00Z", **case) for case in [*cases, {"origin": "schedule"}]]
    assert answers == ["idle", None, "idle", None, None]
