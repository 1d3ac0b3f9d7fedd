"""A provider's events, with a value of the wrong type in each place in turn."""

import json
from contextlib import suppress

import pytest

from madang.core.codec import decode, encode
from madang.core.messages import AssistantMessage, Text, UserMessage
from madang.core.models import ModelError, ModelRequest
from madang.testing import Reply


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)


CALL = {"index": 0, "id": "a", "function": {"name": "read", "arguments": "{}"}}
MODEL_SAYS = {
    "openai-completions": [
        {"choices": [{"delta": {"reasoning_content": "Hm", "reasoning_details": [{"text": "Hm"}], "content": "Hi"}}]},
        {"choices": [{"delta": {"tool_calls": [CALL]}, "finish_reason": "tool_calls"}]},
        {"usage": {"prompt_tokens": 3, "completion_tokens": 2, "cost": 0.1}},
    ],
    "anthropic-messages": [
        {"type": "message_start", "message": {"usage": {"input_tokens": 3}}},
        *block(0, {"type": "thinking", "thinking": "Hm"}, {"type": "signature_delta", "signature": "s"}),
        *block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Hi"}),
        *block(2, {"type": "tool_use", "id": "a", "name": "read", "input": {}}),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ],
}


@pytest.mark.parametrize("api", MODEL_SAYS)
async def test_a_models_event_of_the_wrong_shape_is_a_model_error_or_a_reply_that_can_be_stored(house, misshapen, api):
    house.configure(models={"providers": {"fake": {**house.model.provider(api), "maxRetries": 0}}})
    models = (await house.start()).models

    async def reply_to(events):
        house.model.script(Reply(raw="".join(f"data: {json.dumps(event)}\n\n" for event in events)))
        request = ModelRequest("", [UserMessage((Text("Hi"),))])
        return await models.reply("main", models.chain("main", None)[0], request, lambda _: None)

    assert (await reply_to(MODEL_SAYS[api])).calls
    for other in (None, "x", 1e30, [1], {"a": 1}):
        for events in misshapen(MODEL_SAYS[api], other):
            with suppress(ModelError):
                reply = await reply_to(events)
                assert decode(AssistantMessage, encode(reply)) == reply, events
