import random

import pytest

from madang.system.simple_yaml import read_simple
from madang.system.yaml import YamlError, read_yaml

USUAL = """name: tea-time
description: "차 한 잔: when to brew"
notes: |
  First line.

    Indented.
summary: >-
  One
  sentence.
tags:
- a b
- 'c'
metadata:
  home: https://a.example/x#y
  requires:
    bins: [curl, "jq", 1.10]
  empty:
"""


def test_the_short_cut_agrees_with_the_parser_or_steps_aside():
    assert read_simple(USUAL, lambda _: None) == read_yaml(USUAL)
    rng, taken = random.Random(1), 0
    for _ in range(1000):
        at, typed = (
            rng.randrange(len(USUAL)),
            rng.choice([*" \n:#-\"'[]{},|>&*!?\\%@\t", "", ": ", " #", "\n  ", "\n- "]),
        )
        text = USUAL[:at] + typed + USUAL[at + rng.randint(0, 2) :]
        if (value := read_simple(text, lambda _: None)) is not None:
            assert value == read_yaml(text), text
            taken += 1
    assert taken > 100


def test_scalars_stay_as_typed_and_aliases_are_followed():
    text = 'a: &x [no, 1.10, 08:30, https://a.example/?q]\nb: *x\nc: "\\ud83d\\ude00"'
    typed = ["no", "1.10", "08:30", "https://a.example/?q"]
    assert read_yaml(text) == {"a": typed, "b": typed, "c": "😀"}


@pytest.mark.parametrize("line", ["b: \x01", "b: *nowhere", ": c", "---\nb: c", "b: ]"])
def test_a_fault_is_told_with_its_line(line):
    with pytest.raises(YamlError) as caught:
        read_yaml(f"a: [1]\n{line}")
    assert caught.value.line == 2
