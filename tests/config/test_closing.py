import pytest

from madang.runtime.routing import RoutingError, check_account

ROSTER = {"a": {"default": True}, "b": {}}


def test_an_unsupported_way_to_sign_in_closes_the_api(files):
    config = files.load({"gateway": {"auth": {"mode": "password", "token": "t0ken"}}})
    assert config.closed("gateway.auth") == config.closed("gateway.auth.token") == config.warnings[0]
    assert config.closed("gateway.port") is None
    assert files.load({"gateway": {"auth": {"mode": "token"}}}).closed("gateway") is None


def test_a_send_policy_keeps_the_channels_that_it_denies_from_starting(files):
    rules = [{"action": "deny", "match": {"channel": "discord", "chatType": "group"}}]
    config = files.load({"session": {"sendPolicy": {"default": "allow", "rules": rules}}})
    with pytest.raises(RoutingError, match=r"session\.sendPolicy restricts access"):
        check_account(config, "discord", "default")
    assert check_account(config, "slack", "default") == ()
    assert files.load({"session": {"sendPolicy": {"default": "deny"}}}).closed("channels.slack")
    assert not files.load({"session": {"sendPolicy": {"default": "allow"}}}).closed("channels.slack")


@pytest.mark.parametrize(
    ("keys", "closed"),
    [
        ({"tools": {"denyWhenAway": ["exec"]}}, "ab"),
        ({"tools": {"deny": ["${UNSET}"]}}, "ab"),
        ({"agents": {"entries": ROSTER, "defaults": {"sandbox": {"docker": {"seccompProfile": "p.json"}}}}}, "ab"),
        ({"agents": {"entries": ROSTER | {"b": {"tools": {"allowedHours": [9]}}}}}, "b"),
        ({"tools": {"denyWhenAway": [], "allowedHours": ["*"], "colour": "red"}}, ""),
    ],
)
def test_an_unsupported_limit_on_tools_closes_them_for_the_agents_that_it_covers(files, keys, closed):
    config = files.load({"agents": {"entries": ROSTER}} | keys)
    assert "".join(name for name in "ab" if config.closed(f"agents.entries.{name}.tools", below=False)) == closed


@pytest.mark.parametrize(
    ("key", "on", "off", "guarded"),
    [
        ("tools.exec.strictInlineEval", True, False, "agents.entries.main.tools.exec"),
        ("tools.exec.safeBinProfiles", {"jq": {"maxPositional": 1}}, {}, "agents.entries.main.tools.exec"),
        ("agents.defaults.sandbox.sessionToolsVisibility", "spawned", "all", "agents.entries.main.tools"),
        ("agents.defaults.sandbox.docker.ulimits", {"nproc": 64}, {}, "agents.entries.main.tools"),
        ("browser.attachOnly", True, False, "browser"),
        ("gateway.tls.enabled", True, False, "gateway.auth"),
    ],
)
def test_openclaws_restrictions_under_other_names_close_too(files, key, on, off, guarded):
    def closed(value):
        for step in reversed(key.split(".")):
            value = {step: value}
        return files.load(value).closed(guarded)

    assert closed(on)
    assert not closed(off)


def test_an_unsupported_limit_on_an_account_or_a_room_closes_only_that(files):
    accounts = {"one": {"denyFrom": ["7"]}, "two": {"groups": {"-1": {"blockedWords": ["x"]}, "-2": {}}}}
    config = files.load({"channels": {"telegram": {"accounts": accounts}}})
    with pytest.raises(RoutingError, match="denyFrom"):
        check_account(config, "telegram", "one")
    assert check_account(config, "telegram", "two") == ()
    assert config.closed("channels.telegram.accounts.two.groups.-1")
    assert not config.closed("channels.telegram.accounts.two.groups.-2")
