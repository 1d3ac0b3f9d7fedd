import pytest

from madang.formats.yaml import YamlError, read_yaml

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def test_scalars_stay_as_typed_and_aliases_are_followed():
    text = 'a: &x [no, 1.10, 08:30, https://a.example/?q]\nb: *x\nc: "\\ud83d\\ude00"'
    typed = ["no", "1.10", "08:30", "https://a.example/?q"]
    assert read_yaml(text) == ({"a": typed, "b": typed, "c": "😀"}, [])


@pytest.mark.parametrize("line", ["b: \x01", "b: *nowhere", ": c", "---\nb: c", "b: ]", 'b: "\\UFFFFFFFF"'])
def test_a_fault_is_told_with_its_line(line):
    with pytest.raises(YamlError) as caught:
        read_yaml(f"한글한글한글: [1]\n{line}\n\n\n")
    assert caught.value.line == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 100_000 + "]" * 100_000, "nest"),  # newer builds of libyaml refuse it first
        ("- " * 100_000, "nested"),
        ("a: &a [*a]", "nested"),
        (LAUGHS, "aliases"),
        (f"a: &a [{'x,' * 6000}]\nb: *a", "10,000"),
        ("- x\n" * 60_000, "10,000"),
    ],
    ids=["brackets", "dashes", "cycle", "laughs", "wide alias", "long"],
)
def test_what_would_crash_or_swell_the_c_loader_is_refused(text, cause):
    with pytest.raises(YamlError, match=cause):
        read_yaml(text)
