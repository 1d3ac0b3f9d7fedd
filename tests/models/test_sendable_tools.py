import pytest

from madang.core.messages import text_of
from madang.core.models import ModelError, ToolSpec
from madang.models.schemas import repaired
from madang.testing.model_server import FakeModelServer, Reply

ODD = {"a": {"type": ["array", "null"]}, "b": {"enum": [1, 2]}, "c": {"const": "x", "additionalProperties": False}}
TOOLS = [ToolSpec(name, "", {"type": "object", "properties": {}}) for name in ("message", "shop__image", "read")]


def sent(rig):
    return [tool["function"]["name"] for tool in rig.last.body["tools"]]


@pytest.mark.parametrize(("family", "model"), [("openai", "gpt-4o"), ("gemini", "gemini-3-pro")])
async def test_a_faulty_schema_is_accepted_at_once(rig, family, model):
    schema = repaired({"anyOf": [{"$ref": "#/$defs/odd"}], "$defs": {"odd": {"properties": ODD}}})
    async with FakeModelServer(family=family) as rig.server:
        await rig.configure().ask(model=f"fake/{model}", tools=[ToolSpec("shop__order", "", schema)])
    assert sent(rig) == ["shop__order"]
    assert not rig.retries


@pytest.mark.parametrize(
    "refusal",
    [
        "Invalid schema for function 'shop__image': In context=('properties', 'a'), array schema missing items.",
        "* GenerateContentRequest.tools[0].function_declarations[1].parameters.properties[a].items: missing field.",
        "tools.1.custom.input_schema: JSON schema is invalid.",
    ],
)
async def test_a_tool_that_a_refusal_names_is_left_out_alone_and_stays_out(rig, refusal):
    rig.server.script(Reply(refusal, status=400), "Hi.", "Again.")
    assert text_of((await rig.ask(tools=TOOLS)).content) == "Hi."
    assert "shop__image is left out" in rig.notices[0]
    await rig.ask(tools=TOOLS)
    assert sent(rig) == ["message", "read"]
    await rig.ask(model="fake/other", tools=TOOLS)
    assert len(sent(rig)) == 3


async def test_a_call_that_the_model_wrote_badly_costs_no_tool(rig):
    rig.server.script(Reply("tool call validation failed: parameters for tool 'read' did not match schema", status=400))
    with pytest.raises(ModelError):
        await rig.ask(tools=TOOLS)
    assert len(sent(rig)) == 3


async def test_status_names_a_tool_that_was_refused(house):
    house.model.script(Reply("Invalid schema for function 'read': too deep.", status=400), "Hi.")
    await house.start()
    assert (await house.say("hi")).text == "Hi."
    assert "The tool read is left out for fake/" in (await house.cli("status")).stdout
