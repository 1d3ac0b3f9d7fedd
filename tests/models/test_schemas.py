import json
import random

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from madang.models.profiles import profile_of
from madang.models.schemas import ToolSchemaError, repaired, within_subset
from madang.tools.define import tool

STRING = {"type": "string"}
LIST = {"type": "array", "items": {}}


def holding(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"type": "array"}, LIST),
        ({"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}),
        ({"type": "array", "items": holding(a={"type": "array"})}, {"type": "array", "items": holding(a=LIST)}),
        ({"oneOf": [STRING, {"type": "array"}]}, {"anyOf": [STRING, LIST]}),
        ({"type": "array", "items": [STRING, STRING]}, {"type": "array", "items": STRING}),
        ({"anyOf": [{"not": {}}, STRING]}, STRING),
        ({"allOf": [{"$ref": "#/$defs/a~1b"}], "description": "Mine"}, STRING | {"description": "Mine"}),
        ({"$ref": "#/$defs/missing"}, {}),
        ({"$ref": "#/$defs/node"}, holding(next={"type": "object"})),
        ({"type": "int", "required": True, "minimum": "1", "description": None}, {"type": "integer"}),
        ("string", STRING),
        (holding(type=STRING, title=STRING, items=STRING), holding(type=STRING, title=STRING, items=STRING)),
    ],
)
def test_a_schema_is_repaired_at_any_depth(given, expected):
    definitions = {"a/b": STRING, "node": holding(next={"$ref": "#/$defs/node"})}
    assert repaired(holding(x=given) | {"$defs": definitions}) == holding(x=expected)


def test_choices_at_the_top_keep_their_properties():
    add = holding(action={"const": "add"}, text=STRING) | {"required": ["action", "text"]}
    clear = holding(action={"const": "clear"}) | {"required": ["action"]}
    given = {"anyOf": [{"$ref": "#/$defs/add"}, {"$ref": "#/$defs/clear"}], "$defs": {"add": add, "clear": clear}}
    action = {"anyOf": [{"const": "add"}, {"const": "clear"}]}
    assert repaired(given) == holding(action=action, text=STRING) | {"required": ["action"]}


def test_references_that_multiply_stay_small():
    levels = {str(n): holding(**{key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdef"}) for n in range(30)}
    schema = repaired({"$ref": "#/$defs/0", "$defs": levels})
    assert list(schema["properties"]["a"]["properties"]) == list("abcdef")
    assert len(json.dumps(schema)) < 100_000


@pytest.mark.parametrize("given", ["object", STRING, holding(x={"description": "x" * 200_000})])
def test_what_is_beyond_repair_is_refused(given):
    with pytest.raises(ToolSchemaError):
        repaired(given)


def test_a_plugins_argument_may_hold_itself():
    class Node(BaseModel):
        children: list["Node"]

    @tool()
    async def plant(ctx, tree: Node):
        """Plant a tree."""

    assert plant.spec.parameters["properties"]["tree"]["properties"]["children"]["items"] == {"type": "object"}


def test_gemini_gets_its_subset():
    given = holding(
        a={"type": ["string", "null"], "const": "x"},
        b={"type": "integer", "enum": [1, 2], "exclusiveMinimum": 0},
        c={"type": ["array", "string"]},
    )
    assert within_subset(repaired(given), profile_of("gemini-3-pro").schema) == holding(
        a={"type": "string", "enum": ["x"]},
        b={"type": "integer", "description": "One of [1,2]."},
        c={"anyOf": [{"type": "array", "items": STRING}, STRING]},
    )


def test_any_jumble_becomes_a_valid_schema():
    rng = random.Random(3)
    keys = ["type", "items", "properties", "anyOf", "allOf", "oneOf", "$ref", "required", "enum", "const", "minItems"]

    def jumble(depth):
        kind = rng.randrange(4) if depth else 0
        if kind == 0:
            return rng.choice(["array", "object", "null", "#", "#/properties", "#/anyOf/0", None, True, 1, [], {}])
        if kind == 1:
            return [jumble(depth - 1) for _ in range(2)]
        return {key: jumble(depth - 1) for key in rng.sample(keys, 3)}

    for _ in range(150):
        schema = repaired(holding(x=jumble(4)) | {"anyOf": jumble(4)})
        Draft202012Validator.check_schema(schema)
        Draft202012Validator.check_schema(within_subset(schema, profile_of("gemini-3-pro").schema))
