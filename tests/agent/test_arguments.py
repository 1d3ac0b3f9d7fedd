import pytest

from madang.agent.arguments import fitted_arguments

INTEGER = {"type": "integer"}
STRING = {"type": "string"}
ROWS = {"type": "array", "items": {"type": "object", "properties": {"n": INTEGER, "code": STRING}}}


@pytest.mark.parametrize(
    ("schema", "given", "fitted"),
    [
        (INTEGER, "3", 3),
        (INTEGER, " 3.0 ", 3),
        (INTEGER, "3.5", "3.5"),
        (INTEGER, "true", "true"),
        (INTEGER, '3, "other": 4', '3, "other": 4'),
        ({"type": "number"}, "2.5", 2.5),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "boolean"}, "False", False),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": "array", "items": STRING}, '["plum"]', ["plum"]),
        (ROWS, '[{"n": "3", "code": "12"}]', [{"n": 3, "code": "12"}]),
        (ROWS, ['{"n": "3"}'], [{"n": 3}]),
        ({"type": "object", "additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "3", 3),
        ({"type": ["integer", "null"]}, "null", None),
        (STRING, "12", "12"),
        (STRING, '["plum"]', '["plum"]'),
        (STRING, 12, "12"),
        ({"anyOf": [INTEGER, STRING]}, "12", "12"),
        ({"type": ["string", "null"]}, "null", "null"),
        ({"type": "array", "items": {}}, ["12"], ["12"]),
        ({}, "12", "12"),
    ],
)
def test_a_value_is_converted_only_where_the_schema_demands_it(schema, given, fitted):
    result = fitted_arguments({"x": given, "unknown": "1"}, {"type": "object", "properties": {"x": schema}})
    assert repr(result) == repr({"x": fitted, "unknown": "1"})
