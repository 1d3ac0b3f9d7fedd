from datetime import UTC
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from madang.core.errors import MadangError
from madang.testing.clock import moment
from madang.triggers.cron.heartbeat import is_empty
from madang.triggers.cron.schedule import Expression, iso
from madang.triggers.cron.spec import read_spec

NEW_YORK = "America/New_York"


@pytest.mark.parametrize(
    ("expr", "zone", "after", "expected"),
    [
        ("30 8 * * *", "Asia/Seoul", "2027-01-04T00:00Z", ["2027-01-05T08:30:00+09:00"]),
        ("30 2 * * *", NEW_YORK, "2027-03-13T12:00Z", ["2027-03-14T03:00:00-04:00", "2027-03-15T02:30:00-04:00"]),
        ("0,30 2 * * *", NEW_YORK, "2027-03-13T12:00Z", ["2027-03-14T03:00:00-04:00", "2027-03-15T02:00:00-04:00"]),
        ("30 1 * * *", NEW_YORK, "2027-11-06T12:00Z", ["2027-11-07T01:30:00-04:00", "2027-11-08T01:30:00-05:00"]),
        ("30 1 * * *", NEW_YORK, "2027-11-07T01:10-05:00", ["2027-11-08T01:30:00-05:00"]),
        ("15 30 1 * * *", NEW_YORK, "2027-11-06T12:00Z", ["2027-11-07T01:30:15-04:00", "2027-11-08T01:30:15-05:00"]),
        ("0 * * * *", NEW_YORK, "2027-11-07T00:30-04:00", ["2027-11-07T01:00:00-04:00", "2027-11-07T01:00:00-05:00"]),
        ("0 9 13 * 5", "UTC", "2027-01-09T00:00Z", ["2027-01-13T09:00:00+00:00", "2027-01-15T09:00:00+00:00"]),
        ("0 9 13 * +5", "UTC", "2027-01-09T00:00Z", ["2027-08-13T09:00:00+00:00"]),
        ("@monthly", "UTC", "2027-01-09T00:00Z", ["2027-02-01T00:00:00+00:00"]),
    ],
)
def test_an_expression_fires_at(expr, zone, after, expected):
    times = islice(Expression(expr=expr, tz=zone).times(moment(after)), len(expected))
    assert [iso(time, ZoneInfo(zone)) for time in times] == expected


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ({"expr": "61 * * * *"}, "bad minute"),
        ({"expr": ""}, "not a cron expression"),
        ({"expr": "0 0 30 2 *"}, "not a cron expression"),
        ({"expr": "* * * * *", "tz": "Mars/Base"}, "not a time zone"),
        ({"at": "tomorrow-ish"}, "not a time"),
        ({"at": "999999999999w"}, "not a time"),
        ({"every": "soon"}, "not a length of time"),
        ({"everyMs": 0}, "everyMs"),
        ({"every": "1h", "colour": "red"}, "colour"),
    ],
)
def test_a_bad_schedule_is_named(schedule, words):
    with pytest.raises(MadangError, match=words):
        read_spec({"schedule": schedule, "payload": {"text": "x"}}).schedule.fixed(moment("2027-01-01T00:00Z"), UTC)


@pytest.mark.parametrize(
    ("text", "empty"),
    [
        ("", True),
        ("# Checks\n\n- [ ]\n-\n<!-- add\nsome -->\n---\n```markdown\n```", True),
        ("--- \ntitle: checks\n--- \n## Later", True),
        ("---\nCheck the oven\n---", False),
        ("#메일 확인", False),
        ("<!-- a -->\n- [ ] 메일 확인\n<!-- b -->", False),
    ],
)
def test_what_counts_as_an_empty_checklist(text, empty):
    assert is_empty(text) is empty
