"""Which pictures a request holds."""

import base64
from itertools import pairwise

from madang.core.messages import AssistantMessage, Image, Text, ToolCall, ToolResult, UserMessage
from madang.models.images import without_old
from madang.system.images import FITTED_BYTES
from tests.support.pictures import PLACE, opened, photo

ANSWER = AssistantMessage((Text("I see."),))


def photos(*numbers):
    return tuple(Image("image/jpeg", "", f"/{number}", FITTED_BYTES) for number in numbers)


def held(messages):
    return [int(part.path[1:]) for it in without_old(messages) for part in it.content if isinstance(part, Image)]


def test_old_photos_leave_in_steps_between_which_the_prefix_holds():
    history = [it for number in range(36) for it in (UserMessage(photos(number)), ANSWER)]
    requests = [list(without_old(history[:end])) for end in range(1, 72, 2)]
    assert sum(new[: len(old)] != old for old, new in pairwise(requests)) == 5
    assert max(len(held(request)) for request in requests) == 10
    assert held(history) == [30, 31, 32, 33, 34, 35]


def test_an_album_is_whole_for_the_questions_that_follow():
    history = [UserMessage(photos(0)), ANSWER, UserMessage(photos(*range(1, 11))), ANSWER, UserMessage((Text("And?"),))]
    assert held(history) == list(range(1, 11))


def test_a_turn_keeps_what_it_has_looked_at_up_to_a_limit():
    def looked_at(count):
        call = AssistantMessage((ToolCall("1", "read"),))
        return [it for number in range(count) for it in (call, ToolResult("1", "read", photos(number)))]

    assert held(looked_at(40)) == list(range(40))
    assert held(looked_at(41)) == list(range(11, 41))
    assert held([*looked_at(40), ANSWER, UserMessage((Text("Thanks"),))]) == list(range(30, 40))


async def test_photos_that_an_earlier_release_stored_are_fitted_for_each_request(anthropic_rig):
    anthropic_rig.server.family = "anthropic"
    old = Image("image/jpeg", base64.b64encode(photo((4000, 3000), turned=True)).decode())
    await anthropic_rig.ask(UserMessage((old,) * 21))
    assert anthropic_rig.server.rejected == []
    assert [opened(data).size for data in anthropic_rig.last.images] == [(1500, 2000)] * 21
    assert PLACE.encode() not in base64.b64decode(anthropic_rig.last.images[0])
