import codecs
import os
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from madang.config.home import Home
from madang.config.loading.loader import ConfigError, load_config, parse_config
from madang.config.openclaw.vocabulary import OPENCLAW_KEYS
from madang.config.schema.root import RootSettings
from madang.config.schema.shapes import fields_of
from madang.core.errors import MadangError, NotFoundError


def test_no_file_means_one_agent_and_the_defaults(files):
    config = files.load()
    assert (config.agent_ids, config.gateway.port, config.warnings) == (("main",), 18789, [])
    assert config.agent().workspace == config.agent().cwd == files.path / "workspace"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{\n  gateway: {port: 1}\n  session: {}\n}", "line 3, column 3: expected a comma"),
        ("{\n  gateway: {\n    bind: “lan” }}", "line 3, column 11: “ is a typographic quote"),
        ("{\n# note\n}", "line 2, column 1: comments start with //"),
        ("{gateway: {port: 1}}\n}", "line 2, column 1: text follows"),
        ("{\n gateway: {port: 1,\n", "line 2, column 11: the object that starts here is never closed"),
        ("// nothing\n", "the file is empty"),
        ("{agents: {defaults: {workspace: 'a\\0'}}}", "workspace holds a NUL"),
        ("[]", "must be one object"),
        ("{a:" * 5000, "nested more than 32"),
        ("{\n gateway: {},\n gateway: {},\n}", "line 3: gateway is already set on line 2"),
        ("{\n gatewy: {}}", 'line 2: gatewy is not a config section. Did you mean "gateway"?'),
        ("{gateway: {},\n port: 1}", "line 2: port is not a config section"),
        ("{session: {\n\n dmScop: 'main'}}", 'line 3: session.dmScop is not a key. Did you mean "dmScope"?'),
        ("{session: {dm_scope: 'main'}}", 'Did you mean "dmScope"?'),
        ("{gateway: {'port ': 1}}", 'Did you mean "port"?'),
        ("{gateway: {prot: 1}}", 'Did you mean "port"?'),
        ("{session: {sendPolicey: {}}}", 'Did you mean "sendPolicy"?'),
        ("{gateway: {\n port: 'high'}}", "line 2: gateway.port must be a whole number"),
        ("{gateway: {port: '${PORT}'}}", "gateway.port is unavailable: PORT is not set"),
        ("{session: {dmScope: 'each'}}", 'session.dmScope must be "main", "per-peer"'),
        ("{agents: {list: [\n{id: 'a', maxConcurrent: 0}]}}", "line 2: agents.list[0].maxConcurrent must be greater"),
        ("{agents: {defaults: {userTimezone: 'Seoul'}}}", '"Seoul" is not a time zone'),
        ("{agents: {defaults: {workspace: '${DIR}/w'}}}", "DIR is not set"),
        ("{agents: {entries: {a: {}, b: {}}}}", "does not say who answers by default"),
        ("{agents: {entries: {a: {default: true}, b: {default: true}}}}", 'also set on "a"'),
        ("{agents: {ownership: 'explicit', entries: {a: {default: true}}}}", "Keep one"),
        ("{agents: {entries: {Work: {}, work: {}}}}", "which another agent has too"),
        ("{agents: {entries: {비서: {}}}}", "needs an id of Latin letters"),
        ("{bindings: [{agentId: 'mian', match: {channel: 'irc'}}]}", 'no such agent. Did you mean "main"?'),
        ("{bindings: [\n{agentId: 'main', match: {}}]}", "line 2: bindings[0].match.channel is required"),
        ("{bindings: [{agentId: 'main', match: {channel: 'irc', account: 'x'}}]}", 'Did you mean "accountId"?'),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_refused_with_its_place_and_cause(files, text, expected):
    message = files.refusal(text)
    assert expected in message
    assert message.startswith(str(files.home.config_file))


def test_every_fault_is_listed_at_once_and_no_secret_is_quoted(files):
    message = files.refusal({"gatewy": {}, "gateway": {"port": -1, "auth": {"token": ["hunter2-secret"]}}})
    assert len(message.splitlines()) == 3
    assert "hunter2" not in message + files.refusal("{gateway: {auth: {token: 'hunter2' x}}}")


def test_a_key_that_madang_lacks_is_a_warning_by_name(files):
    config = files.load("{\n talk: {voice: 'x'},\n session: {scope: 'per-sender', frobnicate: 1}}")
    assert [warning.split(", ", 1)[1] for warning in config.warnings] == [
        "line 2: talk is not supported, and is ignored.",
        "line 3: session.scope is not supported, and is ignored.",
        "line 3: session.frobnicate is not supported, and is ignored.",
    ]


def test_no_real_openclaw_key_is_taken_for_a_misspelling(files):
    lacking = dict.fromkeys(OPENCLAW_KEYS - fields_of(type(RootSettings().gateway)).keys(), 1)
    assert len(files.load({"gateway": lacking}).warnings) == len(lacking)


def test_older_keys_are_read_as_todays(files):
    config = files.load({"session": {"idleMinutes": 30, "resetByType": {"dm": {"mode": "daily"}}}, "env": {"A": "b"}})
    assert (config.session.reset.idle_minutes, config.session.reset_by_type.direct.mode) == (30, "daily")
    assert config.env["A"] == "b"
    assert "session.idleMinutes is read as session.reset.idleMinutes" in config.warnings[0]


def test_older_keys_of_other_sections_move_too_and_the_newer_form_wins(files):
    config = files.load(
        {
            "defaultModel": "a/b",
            "heartbeat": {"every": "1h"},
            "agents": {"defaults": {"heartbeat": {"every": "2h"}, "sandbox": {"perSession": True}}},
            "tools": {"exec": {"timeoutSec": 5}},
            "channels": {"slack": {"dm": {"policy": "allowlist", "allowFrom": ["U1"]}, "streamMode": "off"}},
        }
    )
    assert config.data["agents"]["defaults"] == {
        "model": "a/b",
        "heartbeat": {"every": "2h"},
        "sandbox": {"scope": "session"},
    }
    assert config.data["tools"] == {"exec": {"timeoutSeconds": 5}}
    slack = {"dmPolicy": "allowlist", "allowFrom": ["U1"], "streaming": {"mode": "off"}}
    assert config.data["channels"]["slack"] == slack


def test_both_rosters_give_the_same_agents(files):
    keys = {"Home": {"default": True, "name": "마당"}, "work": {"cwd": "~/code"}}
    by_id = files.load({"agents": {"entries": keys}}, HOME="/users/me")
    listed = files.load({"agents": {"list": [{"id": name, **entry} for name, entry in keys.items()]}}, HOME="/users/me")
    for config in (by_id, listed):
        assert (config.agent().id, config.agent().name) == ("home", "마당")
        assert config.agent().workspace == files.path / "workspace"
        assert config.agent("WORK").workspace == files.path / "workspace-work"
        assert config.agent("work").cwd == Path("/users/me/code")


def test_with_explicit_ownership_nobody_is_the_default(files):
    roster = {"ownership": "explicit", "defaults": {"workspace": "w"}, "entries": {"a": {}, "b": {}}}
    config = files.load({"agents": roster})
    assert config.agent("a").workspace == files.path / "w" / "a"
    with pytest.raises(MadangError, match="no default agent"):
        config.agent()
    for name in ("c", "", "비서"):
        with pytest.raises(NotFoundError, match="a, b"):
            config.agent(name)


def test_an_entry_is_laid_over_the_defaults(files):
    defaults = {"identity": {"emoji": "x", "theme": "calm"}, "tools": {"deny": ["a"]}, "userTimezone": "asia/seoul"}
    entry = {"identity": {"theme": "brisk"}, "tools": {"deny": ["b"]}}
    config = files.load({"agents": {"defaults": defaults, "entries": {"a": entry}}})
    merged = config.settings("a")
    assert (merged.identity.emoji, merged.identity.theme, merged.tools.deny) == ("x", "brisk", ("b",))
    assert config.entry("a").identity.emoji is None
    assert str(config.timezone("a")) == "Asia/Seoul"


def test_variables_come_from_the_process_then_dotenv_then_the_config(files):
    files.write("A=dotenv\nB=dotenv\nD=dotenv\n", ".env")
    before = dict(os.environ)
    variables = {"A": "config", "B": "config", "C": "${B}-config"}
    name = "${A} ${B} ${C} ${D} $${A} ${lower}"
    config = files.load({"env": {"vars": variables}, "agents": {"defaults": {"name": name}}}, A="process", D="")
    assert config.agent().name == "process dotenv dotenv-config dotenv ${A} ${lower}"
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    "token",
    [
        "${GATE}",
        {"source": "env", "provider": "default", "id": "GATE"},
        {"source": "file", "provider": "vault", "id": "/gate/a~1b"},
        {"source": "file", "provider": "single", "id": "value"},
    ],
)
def test_a_secret_is_resolved_and_an_unset_one_disables_only_itself(files, token):
    providers = {"vault": {"source": "file", "path": "v.json"}, "single": {"path": "s.txt", "mode": "singleValue"}}
    config = files.load({"secrets": {"providers": providers}, "gateway": {"port": 7, "auth": {"token": token}}})
    assert (config.gateway.auth.token, config.gateway.port) == (None, 7)
    assert config.unavailable("gateway.auth.token") == config.unavailable("gateway") == config.warnings[0]
    assert config.unavailable("storage") is None

    files.write({"gate": {"a/b": "open-sesame"}}, "v.json")
    files.write("open-sesame\r\n", "s.txt")
    config = files.load(GATE="open-sesame")
    assert (config.gateway.auth.token, config.warnings, config.secrets) == ("open-sesame", [], {"open-sesame"})


def test_keys_in_the_environment_are_known_as_secrets(files):
    files.write("OPENAI_API_KEY=sk-0123456789\nEDITOR=some-editor\n", ".env")
    assert files.load({}).secrets == {"sk-0123456789"}


def test_includes_merge_in_order_and_siblings_win(files):
    files.write("{port: 1, bind: 'a', auth: {$include: 'auth.json5'}}", "parts/one.json5")
    files.write("{token: '${T}'}", "parts/auth.json5")
    files.write("{port: 2, bind: 'b'}", "parts/two.json5")
    files.write("[{agentId: 'main', match: {channel: 'irc'}}]", "bindings.json5")
    gateway = {"bind": "loopback", "$include": ["parts/one.json5", "parts/two.json5"]}
    config = files.load({"gateway": gateway, "bindings": {"$include": "bindings.json5"}}, T="tok")
    assert (config.gateway.port, config.gateway.bind, config.gateway.auth.token) == (2, "loopback", "tok")
    assert config.bindings[0].match.channel == "irc"
    two = files.write("{\n\n port: 'x'}", "parts/two.json5")
    assert files.refusal(T="tok").startswith(f"{two}, line 3: gateway.port")


def test_includes_are_confined_and_bounded(files, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "gateway.json5"
    outside.write_text("{port: 5}")
    (files.path / "link.json5").symlink_to(outside)
    for name in (str(outside), "link.json5"):
        assert "is outside" in files.refusal({"gateway": {"$include": name}})
        assert files.load(MADANG_INCLUDE_ROOTS=str(outside.parent)).gateway.port == 5
    assert "circle" in files.refusal({"$include": "madang.json"})
    assert "does not exist" in files.refusal({"$include": "gone.json5"})
    for level in range(12):
        files.write({"$include": f"{level + 1}.json5"}, f"{level}.json5")
    assert "limit of 10 levels" in files.refusal({"$include": "0.json5"})
    files.write({}, "empty.json5")
    assert "1000 files" in files.refusal({"$include": ["empty.json5"] * 1001})
    assert "over the limit" in files.refusal("{}" + " " * (3 << 20))


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "cp949": lambda text: text.encode("cp949"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "spaces": lambda text: text.replace("\n", " \t\n  ").replace("=", " = ").replace(":", "\u00a0: ").encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("names", [("madang.json", ".env"), ("Madang.JSON", ".ENV")])
def test_files_read_the_same_however_they_were_saved(files, save, names):
    text = "// 설정\n{\nagents: {defaults: {name: '마당 ${WHO} ${TO}',},},\nsession: {dmScope: ' Per-Peer'},\n}\n"
    files.write(save(text), names[0])
    files.write(save("WHO=비서 # 메모\nexport TO='가족 #1'\n"), names[1])
    config = load_config(Home.from_env({"MADANG_HOME": str(files.path)}), {})
    assert (config.agent().name, config.session.dm_scope, config.warnings) == ("마당 비서 가족 #1", "per-peer", [])


def test_text_that_cannot_be_read_for_sure_is_named_and_not_garbled(files):
    assert "line 2: this is not UTF-8" in files.refusal(b"{\nagents: {defaults: {name: 'Caf\x81'}}}")
    files.write("A=1\n\nsk-pasted alone\nB=2\n", ".env")
    config = files.load({})
    assert config.env == {"A": "1", "B": "2"}
    assert config.warnings == [f"{files.path / '.env'}, line 3: this is not NAME=value, so it is skipped."]


WORDS = st.sampled_from(
    [
        *fields_of(RootSettings),
        *("entries", "list", "defaults", "id", "source", "env", "file", "vars", "match", "agentId", "dm", "topics"),
        *("telegram", "accounts", "auth", "token", "sendPolicy", "rules", "sandbox", "deny", "providers", "${X}", ""),
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=12,
)


@settings(max_examples=int(os.environ.get("MADANG_TEST_EXAMPLES", 200)), deadline=None, derandomize=True, database=None)
@given(st.dictionaries(st.sampled_from(list(fields_of(RootSettings))), VALUES, max_size=2))
def test_any_shape_of_config_loads_or_is_refused_in_words(data):
    try:
        assert parse_config(data, Home(Path("/nowhere"), Path("/nowhere/madang.json"))).agent_ids
    except ConfigError as error:
        assert all(error.errors)
