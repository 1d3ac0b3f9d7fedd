import json

import pytest

TWO = {"agents": {"entries": {"home": {"default": True}, "work": {}}}}


def test_validate_reports_errors_and_warnings_as_json(files):
    files.write({"talk": {}, "gateway": {"prot": 1}})
    result = files.run("config", "validate", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"], len(report["errors"]), len(report["warnings"])) == (1, False, 1, 1)
    files.write({})
    result = files.run("config", "validate", "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (0, {"ok": True, "errors": [], "warnings": []})


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("gateway.port", "8080", 8080),
        ("agents.defaults.skipBootstrap", "true", True),
        ("commands.ownerAllowFrom", "['irc:me',]", ["irc:me"]),
        ("gateway.auth.token", "${GATE}", "${GATE}"),
        ("env.vars.CHAT", "-100123", -100123),
        *(("agents.defaults.name", text, text) for text in ("+15551234567", "007", "1e5", "0x1F", "NaN", "우리 집")),
    ],
)
def test_get_gives_back_what_set_was_given(files, key, typed, value):
    assert files.run("config", "set", key, typed).exit_code == 0
    assert json.loads(files.run("config", "get", key, "--json").stdout) == value


def test_get_falls_to_defaults_and_hides_secrets(files):
    files.write({"agents": {"defaults": {"timeoutSeconds": 9}, "list": [{"id": "a"}]}})
    files.run("config", "set", "gateway.auth.token", "-", stdin="open-sesame\n")
    assert files.run("config", "get", "gateway.port").stdout == "18789\n"
    assert json.loads(files.run("config", "get", "agents.entries.a.timeoutSeconds").stdout) == 9
    assert "sesame" not in files.run("config", "get", "gateway").output
    assert files.run("config", "get", "gateway.auth.token", "--reveal").stdout == "open-sesame\n"
    assert files.run("config", "get", "gateway.nothing").exit_code == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_set_reads_standard_input_as_windows_saves_it(files, encoding):
    files.run("config", "set", "gateway.auth.token", "-", stdin="open-sesame\r\n".encode(encoding))
    assert files.run("config", "get", "gateway.auth.token", "--reveal").stdout == "open-sesame\n"


def test_set_says_when_a_key_has_no_effect(files):
    assert "talk is not supported" in files.run("config", "set", "talk.voice", "x").stderr


def test_schema_uses_the_keys_of_the_file(files):
    schema = json.loads(files.run("config", "schema").stdout)
    assert {"agents", "bindings", "env"} <= schema["properties"].keys()
    assert "direct messages" in schema["$defs"]["SessionSettings"]["properties"]["dmScope"]["description"]


def test_route_prints_the_decision(files):
    match = {"channel": "telegram", "peer": {"kind": "group", "id": "-1"}}
    files.write(TWO | {"bindings": [{"agentId": "work", "match": match}]})
    result = files.run("route", "--channel", "telegram", "--peer", "group:-1:topic:7", "--json")
    assert json.loads(result.stdout) == {
        "agentId": "work",
        "sessionKey": "agent:work:telegram:group:-1:topic:7",
        "matchedBy": "binding.peer.parent",
        "warnings": [],
    }
    assert files.run("route", "--channel", "telegram", "--peer", "7").exit_code == 2


def test_route_and_validate_say_that_an_account_will_not_start(files):
    files.write(TWO | {"channels": {"telegram": {"accounts": {"work": {}}}}})
    for args in (["route", "--channel", "telegram", "--account", "work"], ["config", "validate"]):
        (warning,) = json.loads(files.run(*args, "--json").stdout)["warnings"]
        assert "does not start" in warning
