import codecs
import copy
import json
import os
import re
import stat
from concurrent.futures import ThreadPoolExecutor

import pyjson5
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from madang.config.editing.editor import edit_config, set_key, unset_key
from madang.config.editing.spans import with_value, without_value
from madang.config.keys import parse_key, show_key, value_at
from madang.config.loading.loader import ConfigError
from madang.core.errors import BusyError, MadangError, NotFoundError

WRITTEN = """// my gateway
{
  gateway: {
    auth: { token: "${BOT_TOKEN}" }, // from .env
    port: 1 // the old port
  },
  /* more to come */
}
"""
SEEDED = settings(
    max_examples=int(os.environ.get("MADANG_TEST_EXAMPLES", 150)), deadline=None, derandomize=True, database=None
)


def test_an_edit_keeps_comments_and_references_and_writes_no_secret(files):
    files.write(WRITTEN)
    environ = {"BOT_TOKEN": "very-secret"}
    set_key(files.home, "gateway.port", 2, environ)
    config = set_key(files.home, "gateway.bind", "loopback", environ)
    assert files.text() == WRITTEN.replace("1 // the old port", '2, // the old port\n    bind: "loopback"')
    assert config.gateway.auth.token == "very-secret"
    unset_key(files.home, "gateway.bind", environ)
    assert files.text() == WRITTEN.replace("port: 1", "port: 2")
    assert files.text("madang.json.bak.2") == WRITTEN
    assert not any("very-secret" in file.read_text() for file in files.path.iterdir())


@pytest.mark.parametrize(
    ("key", "value"),
    [("gateway.port", "x"), ("gateway.prot", 1), ("gateway.port.x", 1), ("gateway.auth.token", "********"), ("a..", 1)],
)
def test_a_refused_edit_changes_nothing(files, key, value):
    files.write(WRITTEN)
    with pytest.raises(MadangError):
        set_key(files.home, key, value, {})
    assert files.text() == WRITTEN


def test_a_new_file_and_its_backups_are_private_and_bounded(files):
    for port in range(9):
        set_key(files.home, "gateway.port", port, {})
    assert [stat.S_IMODE(file.stat().st_mode) for file in files.path.glob("madang.json*")] == [0o600] * 6


def test_a_failed_write_leaves_the_old_file(files, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    files.write(WRITTEN)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        set_key(files.home, "gateway.port", 2, {})
    assert files.text() == WRITTEN


def test_an_edit_can_repair_an_invalid_config(files):
    files.write("{gateway: {prot: 1, port: 2}}")
    assert unset_key(files.home, "gateway.prot", {}).gateway.port == 2
    with pytest.raises(NotFoundError):
        unset_key(files.home, "gateway.prot", {})


def test_a_key_is_changed_in_the_file_that_holds_it(files):
    main = "{gateway: {$include: ['a.json5', 'b.json5']}, bindings: {$include: 'bindings.json5'}}"
    for name, text in [("madang.json", main), ("a.json5", "{port: 1, bind: 'lan'}"), ("b.json5", "{port: 2}")]:
        files.write(text, name)
    files.write("[]", "bindings.json5")
    set_key(files.home, "gateway.bind", "loopback", {})
    set_key(files.home, "gateway.auth.token", "${T}", {})
    set_key(files.home, "bindings[0]", {"agentId": "main", "match": {"channel": "irc"}}, {})
    config = unset_key(files.home, "gateway.port", {})
    assert (config.gateway.port, len(config.bindings)) == (18789, 1)
    assert [files.text(name) for name in ("madang.json", "a.json5", "b.json5")] == [
        main,
        '{bind: "loopback"}',
        '{auth: { token: "${T}" }}',
    ]


def test_setting_a_whole_list_keeps_the_comments_of_what_stays(files):
    files.write("{commands: {ownerAllowFrom: [\n  'irc:a',\n  'irc:b', // me\n]}}")
    set_key(files.home, "commands.ownerAllowFrom", ["irc:b"], {})
    set_key(files.home, "commands", {"ownerAllowFrom": ["irc:b", "irc:c"]}, {})
    assert files.text() == "{commands: {ownerAllowFrom: [\n  'irc:b', // me\n  \"irc:c\",\n]}}"


def test_agents_are_edited_by_id_in_the_older_roster_too(files):
    files.write("{agents: {list: [{id: 'Home', default: true}, {id: 'old'}]}}")
    with edit_config(files.home, {}) as draft:
        draft.set("agents.entries.home.name", "집")
        draft.set("agents.entries.work.name", "일")
        draft.unset("agents.entries.old")
    assert pyjson5.loads(files.text())["agents"] == {
        "list": [{"id": "Home", "default": True, "name": "집"}, {"id": "work", "name": "일"}]
    }


def test_several_changes_are_saved_together_or_not_at_all(files):
    files.write(WRITTEN)
    with pytest.raises(ConfigError), edit_config(files.home, {}) as draft:
        draft.set("gateway.port", 2)
        draft.set("session.dmScope", "nonsense")
    assert files.text() == WRITTEN
    with pytest.raises(BusyError), edit_config(files.home, {}) as draft:
        draft.set("gateway.port", 2)
        files.write("{} // saved from an editor")
    assert files.text() == "{} // saved from an editor"


def test_writers_at_the_same_time_lose_nothing(files):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: set_key(files.home, f"env.vars.V{n}", str(n), {}), range(12)))
    assert files.load().env == {f"V{n}": str(n) for n in range(12)}


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "cp949"),
    ],
)
def test_a_file_keeps_its_encoding_and_line_ends(files, mark, encoding):
    text = '{\r\n\t// 우리 집\r\n\t"gateway": {}\r\n}\r\n'
    files.write(mark + text.encode(encoding))
    set_key(files.home, "agents.defaults.name", "마당", {})
    expected = text.replace("{}", '{},\r\n\t"agents": {\r\n\t\t"defaults": { "name": "마당" }\r\n\t}')
    assert files.home.config_file.read_bytes() == mark + expected.encode(encoding)


KEYS = st.text("ab가-./ '\"\\[]{},:*", min_size=1, max_size=3)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text("a가\n\"'\\/*,}\u2028", max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


def scribbled(value, rng):
    """JSON5 with comments, odd spacing and trailing commas wherever they may stand."""

    def gap():
        note = f"note{rng.randrange(10**9)}"
        return rng.choice(["", "", " ", "\n  ", "\r\n", f"/* {note} , }} */", f" // {note} '\n", f"/* {note}\n*/"])

    if not isinstance(value, dict | list):
        return json.dumps(value)
    if isinstance(value, list):
        items = [gap() + scribbled(item, rng) + gap() for item in value]
    else:
        keys = [key if key.isalpha() else json.dumps(key) for key in value]
        pairs = zip(keys, value.values(), strict=True)
        items = [f"{gap()}{key}: {scribbled(item, rng)}{gap()}" for key, item in pairs]
    body = ",".join(items) + (rng.choice(["", ","]) if items else "") + gap()
    return f"[{body}]" if isinstance(value, list) else f"{{{body}}}"


def containers(value, path=()):
    if isinstance(value, dict | list):
        yield path
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from containers(value[key], (*path, key))


@SEEDED
@given(st.dictionaries(KEYS, DATA, max_size=4), KEYS, DATA, st.randoms(use_true_random=False))
def test_any_edit_changes_that_value_alone(data, new_key, new_value, rng):
    text, expected = scribbled(data, rng), copy.deepcopy(data)
    at = rng.choice(list(containers(data)))
    holder = value_at(expected, at)
    existing = list(holder) if isinstance(holder, dict) else list(range(len(holder)))
    key = rng.choice([*existing, new_key if isinstance(holder, dict) else len(holder)])
    held_comments = isinstance(value_at(data, (*at, key)), dict | list)
    if key in existing and rng.random() < 0.5:
        del holder[key]
        edited = without_value(text, (*at, key))
    else:
        holder.append(new_value) if key == len(holder) else holder.__setitem__(key, new_value)
        edited = with_value(text, (*at, key), new_value)
    assert json.dumps(pyjson5.loads(edited)) == json.dumps(expected)
    assert held_comments or re.findall(r"note\d+", edited) == re.findall(r"note\d+", text)


@SEEDED
@given(st.lists(KEYS | st.integers(0, 9), min_size=1, max_size=4).map(tuple))
def test_a_key_can_be_typed_as_it_is_shown(path):
    assert parse_key(show_key(path)) == path
