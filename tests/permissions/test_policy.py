from dataclasses import replace

import pytest

from madang.config.home import Home
from madang.config.loading.loader import parse_config
from madang.core.identity import Authority, Sender, SessionKey, ToolLimit
from madang.permissions.policy import rights_of

TOOLS = ["read", "write", "apply_patch", "exec", "cron", "message", "web_fetch", "memory_search", "session_status"]
TOOLS += ["memory__dump", "plugin"]
OWNER = Authority.of_owner("terminal")
GUEST = Authority("channel", False, "person:slack:U2", Sender("slack", "default", "U2", "Guest", "guest"))
GUEST_TOOLS = ["read", "web_fetch", "memory_search", "session_status"]


@pytest.fixture
def rights(tmp_path):
    def of(keys, authority=OWNER, session="agent:main:main", model=None):
        config = parse_config(keys, Home(tmp_path, tmp_path / "madang.json"), {"HOME": str(tmp_path)})
        return rights_of(config, SessionKey.parse(session), authority, model)

    return of


def agents(**entries):
    return {"agents": {"ownership": "explicit", "entries": {"main": {}, **entries}}}


@pytest.mark.parametrize(
    ("tools", "expected"),
    [
        ({}, TOOLS),
        ({"profile": "minimal"}, ["session_status"]),
        ({"profile": "messaging", "alsoAllow": ["WEB_*"]}, ["message", "web_fetch", "session_status"]),
        ({"allow": ["write", "bash"]}, ["write", "apply_patch", "exec"]),
        ({"allow": ["group:fs"], "deny": ["write"]}, ["read", "apply_patch"]),
        ({"allow": ["group:plugins"]}, ["memory__dump", "plugin"]),
        ({"allow": ["group:memory"]}, ["memory_search"]),
        ({"allow": []}, []),
        ({"allow": ["exec", "read"], "exec": {"mode": "deny"}}, ["read"]),
        ({"denyLater": ["exec"]}, []),
    ],
)
def test_profiles_lists_and_groups(rights, tools, expected):
    assert rights({"tools": tools}).permitted(TOOLS) == expected


def test_a_deny_anywhere_wins_and_is_named(rights):
    keys = {"tools": {"deny": ["exec"]}, **agents(main={"tools": {"allow": ["exec", "read", "write"], "deny": ["x"]}})}
    keys["agents"]["defaults"] = {"tools": {"deny": ["write", "apply_patch"]}}
    found = rights(keys)
    assert found.permitted(TOOLS) == ["read"]
    assert "denied by tools.deny" in found.refusal("exec")
    assert "agents.defaults.tools.deny" in found.refusal("write")
    assert "agents.entries.main.tools.allow" in found.refusal("cron")


def test_an_agents_profile_replaces_the_roots(rights):
    assert not rights({"tools": {"profile": "minimal"}, **agents(main={"tools": {"profile": "coding"}})}).refusal(
        "exec"
    )


def test_limits_by_provider(rights):
    keys = {"tools": {"byProvider": {"tiny": {"profile": "minimal"}, "big/old": {"deny": ["exec"]}}}}
    assert rights(keys, model="tiny/any").permitted(TOOLS) == ["session_status"]
    assert rights(keys, model="big/old").refusal("exec")
    assert rights(keys, model="big/new").permitted(TOOLS) == TOOLS


def test_a_guest_has_few_tools_even_where_the_agent_allows_all(rights):
    found = rights({"tools": {"allow": ["*"]}}, GUEST)
    assert found.permitted(TOOLS) == GUEST_TOOLS
    assert '"channel:slack:U2": {alsoAllow: ["cron"]}' in found.refusal("cron")


@pytest.mark.parametrize(
    ("key", "granted"),
    [
        ("channel:slack:U2", True),
        ("id:u2", True),
        ("username:@guest", True),
        ("accessGroup:team", True),
        ("*", True),
        ("name:Guest", False),
        ("channel:telegram:U2", False),
    ],
)
def test_grants_by_sender(rights, key, granted):
    keys = {"accessGroups": {"team": {"type": "message.senders", "members": {"slack": ["U2"]}}}}
    keys["tools"] = {"toolsBySender": {key: {"alsoAllow": ["exec"]}}}
    assert rights(keys, GUEST).permitted(["exec", "write"]) == ["exec"] * granted


def test_the_most_specific_sender_entry_is_the_one_that_counts(rights):
    keys = {"tools": {"toolsBySender": {"*": {"deny": ["group:web"]}, "id:U2": {}}}}
    assert not rights(keys, GUEST).refusal("web_fetch")
    assert rights(keys, replace(GUEST, sender=Sender("slack", "default", "U3"))).refusal("web_fetch")


def test_one_setting_trusts_a_group_within_the_agents_own_limits(rights):
    keys = {"accessGroups": {"team": {"type": "message.senders", "members": {"slack": ["U2"]}}}}
    keys["tools"] = {"trusted": ["accessGroup:team"], "deny": ["cron"]}
    found = rights(keys, GUEST)
    assert (found.standing, found.permitted(["exec", "write", "cron"])) == ("trusted", ["exec", "write"])
    assert rights(keys, replace(GUEST, sender=Sender("irc", "default", "U2"))).refusal("exec")


def test_outside_content_has_almost_nothing_whoever_it_claims_to_be_from(rights):
    mail = replace(GUEST, origin="outside", owner=True)
    keys = {"tools": {"trusted": ["slack:U2"], "toolsBySender": {"*": {"alsoAllow": ["exec"]}}}}
    assert rights(keys, mail).permitted(TOOLS) == ["read", "session_status"]
    assert "tools.outside.alsoAllow" in rights(keys, mail).refusal("exec")
    assert not rights({"tools": {"outside": {"alsoAllow": ["message"]}}}, mail).refusal("message")


def test_delegating_only_narrows(rights):
    keys = agents(clerk={"tools": {"deny": ["exec"]}, "sandbox": {"mode": "all"}})
    found = rights(keys, replace(OWNER, via=("clerk",)).narrowed(ToolLimit("it is a sub-agent", deny=("message",))))
    assert "agents.entries.clerk.tools.deny" in found.refusal("exec")
    assert "it is a sub-agent" in found.refusal("message")
    assert found.sandbox
    assert not found.refusal("write")
    assert not rights(keys, replace(OWNER, via=("removed",))).permitted(TOOLS)


def test_trust_at_one_agent_does_not_travel_to_another(rights):
    keys = agents(clerk={"tools": {"trusted": ["slack:U2"]}})
    assert not rights(keys, GUEST, "agent:clerk:main").refusal("exec")
    assert rights(keys, replace(GUEST, via=("clerk",))).refusal("exec")
    assert rights(keys, replace(GUEST, via=("main",)), "agent:clerk:main").refusal("exec")


def test_non_main_sandboxes_every_session_but_the_main_one(rights):
    keys = {
        "agents": {"defaults": {"sandbox": {"mode": "non-main"}}},
        "tools": {"sandbox": {"tools": {"deny": ["cron"]}}},
    }
    assert not rights(keys).sandbox
    assert not rights(keys).refusal("cron")
    assert "tools.sandbox.tools.deny" in rights(keys, session="agent:main:slack:channel:c1").refusal("cron")


LACKING = {"denyLater": ["x"]}
MAIL = Authority("outside", False, "owner")


@pytest.mark.parametrize(
    ("keys", "closed"),
    [
        ({"tools": {"exec": LACKING}}, ["exec"]),
        ({"tools": {"exec": {"allowlist": [{"pattern": "git", "denyArgs": ["push"]}]}}}, ["exec"]),
        (agents(main={"tools": {"fs": LACKING}}), ["read", "write", "apply_patch"]),
        ({"agents": {"defaults": {"tools": {"loopDetection": LACKING}}}}, TOOLS),
        ({"tools": {"byProvider": {"fake": LACKING}}}, TOOLS),
        ({"tools": {"byProvider": {"other": LACKING}, "outside": LACKING, "sandbox": LACKING}}, []),
        ({"tools": {"sandbox": {"tools": LACKING}}, **agents(main={"sandbox": {"mode": "all"}})}, TOOLS),
        ({"mcp": {"servers": {"memory": {"command": "x", **LACKING}}}}, ["memory__dump"]),
        (agents(other={"tools": LACKING}), []),
        ({"tools": {"fs": {"workspaceOnly": True}}, **agents(main={"sandbox": {"docker": {"capDrop": ["ALL"]}}})}, []),
    ],
)
def test_an_unsupported_restriction_closes_what_it_guards_and_no_more(rights, keys, closed):
    found = rights(keys, model="fake/model")
    assert [tool for tool in TOOLS if found.refusal(tool)] == closed
    assert all("not supported" in found.refusal(tool) for tool in closed)


@pytest.mark.parametrize("entry", [LACKING, {"deny": ["${UNSET}"]}])
def test_a_senders_entry_that_cannot_be_honoured_closes_that_senders_tools(rights, entry):
    keys = {"tools": {"toolsBySender": {"id:U2": {"alsoAllow": ["exec"], **entry}}, "outside": entry}}
    assert rights(keys, GUEST).permitted(TOOLS) == rights(keys, MAIL).permitted(TOOLS) == []
    assert rights(keys).permitted(TOOLS) == TOOLS


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"tools": {"deny": ["exce"]}}, 'mean "exec"'),
        ({"tools": {"toolsBySender": {"*": {"deny": ["group:runtim"]}}}}, 'mean "group:runtime"'),
        (agents(main={"tools": {"sandbox": {"tools": {"allow": ["group:everything"]}}}}), "is not a group of tools"),
        ({"approvals": {"tools": ["web-fetch"]}}, 'mean "web_fetch"'),
        ({"tools": {"trusted": ["U123"]}}, "Write <channel>:<id>"),
        ({"tools": {"trusted": ["accessGroup:taem"]}}, "is not in accessGroups"),
        (
            {
                "tools": {
                    "deny": ["Bash", "web_*", "github__read", "weather", "group:plugins", "memory_get", "x_search"]
                }
            },
            None,
        ),
        (
            {
                "tools": {"trusted": ["accessGroup:team", "slack:U1"]},
                "accessGroups": {"team": {"type": "message.senders"}},
            },
            None,
        ),
    ],
)
def test_an_entry_that_would_silently_match_nothing_draws_a_warning(tmp_path, keys, warning):
    config = parse_config(keys, Home(tmp_path, tmp_path / "madang.json"), {"HOME": str(tmp_path)})
    assert [warning in text for text in config.warnings] == ([True] if warning else [])
