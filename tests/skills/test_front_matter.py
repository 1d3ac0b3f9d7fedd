import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from madang.formats.front_matter import as_flag, as_list, as_text, parse_document, read_document


@pytest.mark.parametrize(
    ("block", "fields", "problem"),
    [
        ("name: no\nat: 08:30\nversion: 1.10", {"name": "no", "at": "08:30", "version": "1.10"}, None),
        ("description: >\n  Two\n  lines", {"description": "Two lines\n"}, None),
        ("description: Post in #general\non: true # yes", {"description": "Post in #general", "on": "true"}, None),
        ("metadata: {a:{b:['c',],}, // why\n}", {"metadata": {"a": {"b": ["c"]}}}, None),
        ("name:tea\ntags:\n\t- a\n\t- b", {"name": "tea", "tags": ["a", "b"]}, None),
        ("name: tea\n<<<<<<< ours\nos: [linux]\n=======\n>>>>>>> theirs", {"name": "tea", "os": ["linux"]}, None),
        ("tags: [a]\ndescription: Use when: thirsty", {"tags": ["a"], "description": "Use when: thirsty"}, "line 3"),
        ('description: "Say "hi" twice"', {"description": 'Say "hi" twice'}, "plain text"),
        ("tools: a\ntools: b", {"tools": "b"}, "line 3: `tools` is there twice"),
        ("deep: " + "[" * 5000, {"deep": "[" * 5000}, "plain text"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_values_mean_what_was_typed(block, fields, problem):
    document = parse_document(f"---\n{block}\n---\n# Tea\n")
    assert (document.fields, document.body) == (fields, "# Tea")
    assert problem in document.problems[0] if problem else not document.problems


@pytest.mark.parametrize("body", ["# Tea\n\nSteep it.", "# Tea\n\nSteep it.\n\n---\n\nPour it."])
def test_unclosed_front_matter_ends_where_the_prose_starts(body):
    document = parse_document(f"---\nname: tea\n\n{body}\n")
    assert (document.fields, document.body) == ({"name": "tea"}, body)
    assert "not closed" in document.problems[0]


@pytest.mark.parametrize("text", ["# Tea\n\n---\nname: x\n---", "---\nJust a rule.\n---\nMore."])
def test_plain_markdown_is_all_body(text):
    assert (parse_document(text).fields, parse_document(text).body) == ({}, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp949"])
def test_a_file_saved_on_windows_is_read(tmp_path, encoding):
    (tmp_path / "a.md").write_bytes("\r\n---\r\nname: 녹차\r\n---\r\n우려내기\r\n".encode(encoding))
    document = read_document(tmp_path / "a.md")
    assert (document.fields, document.body) == ({"name": "녹차"}, "우려내기")


def test_values_are_read_in_each_usual_spelling():
    assert as_list("a, b") == as_list(["a", "b"]) == as_list({"a": 1, "b": 2}) == ("a", "b")
    assert [as_flag(value) for value in ("Yes", True, "off", False, "maybe")] == [True, True, False, False, None]
    assert [as_text(value) for value in (["file"], None, "a\n b")] == ["file", "", "a b"]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"\n\n :{}[]'\"#&*|>-\t\x85?!", "---", "a", "description", "metadata: "])))
def test_no_front_matter_costs_the_body(pieces):
    assert "Steep it." in parse_document(f"---\n{''.join(pieces)}\n---\n\nSteep it.").body


@pytest.mark.parametrize("rest", ["a: [\n" * 300, "a: " + "[" * 40_000 + "\n"], ids=["keys", "characters"])
def test_front_matter_beyond_the_limits_is_cut_short_with_the_cause(rest):
    document = parse_document(f"---\nname: tea\n{rest}last: x\n---\nBody")
    assert (document.fields["name"], document.body) == ("tea", "Body")
    assert "last" not in document.fields
    assert "32,000 characters and 200 keys" in document.problems[0]
