import random
from itertools import islice

import pytest

OTHERS = (None, "x", "", "\ud800\0", 7, -1, 1e30, True, [], [1], {}, {"a": 1})


def with_one_value_changed(value, other):
    yield other
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        for changed in with_one_value_changed(inner, other):
            yield {**value, key: changed} if isinstance(value, dict) else [*value[:key], changed, *value[key + 1 :]]


@pytest.fixture
def misshapen():
    """Gives a list of events once for each place in them, with the other value in that place."""
    return lambda events, other: islice(with_one_value_changed(events, other), 1, None)


@pytest.fixture
def damage(misshapen):
    """Puts a wrong value in one place of an event. Seeded."""
    chance = random.Random(1)
    return lambda event: chance.choice(list(misshapen(event, chance.choice(OTHERS))))
