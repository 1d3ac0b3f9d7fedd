import sqlite3
import tarfile
from contextlib import closing

import pytest

from madang.channels.inbound.unanswered import about, silences
from madang.config.loading.loader import load_config
from madang.core.delivery import Outgoing
from madang.core.identity import Destination
from madang.ops.doctor import examine, treat
from madang.store import open_store
from madang.testing import backends
from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.clock import FakeClock
from tests.support.postgres import PostgresServer

TWO = {"entries": {"main": {"default": True}, "scout": {}}}
# The doctor contacts no chat service, so nothing listens at this address.
BOT = {"botToken": "1:abcdefgh", "apiRoot": "http://127.0.0.1:9", "allowFrom": ["7"]}


async def found(house, id=None):
    findings = (await examine(house.home, house.env)).findings
    return [each for each in findings if id in (None, each.id)]


def bind(agent, **match):
    return {"agentId": agent, "match": {"channel": "telegram", **match}}


async def test_a_sound_home_has_no_finding_and_is_left_as_it_was(house):
    house.configure(channels={"telegram": BOT})
    before = sorted(house.home.path.rglob("*"))
    done = await house.cli("doctor", "--fix", "--json")
    assert (done.code, done.json) == (0, {"ok": True, "findings": []})
    assert sorted(house.home.path.rglob("*")) == before


async def test_a_broken_config_is_a_finding_and_other_checks_still_run(house):
    house.home.config_file.write_text("{ gateway: { port: } }")
    house.home.config_file.chmod(0o644)
    done = await house.cli("doctor")
    assert done.code == 1
    assert "[config.invalid]" in done.stdout
    assert "line 1" in done.stdout
    assert "chmod 600" in done.stdout


async def test_an_account_that_falls_to_the_default_agent(house):
    house.configure(agents=TWO, channels={"telegram": {"accounts": {"news": BOT}}})
    (finding,) = await found(house)
    assert (finding.id, finding.severity, finding.repair) == ("routing.default", "warning", None)
    assert '"main" answers' in finding.message
    assert 'accountId: "news"' in finding.fix


async def test_fix_backs_up_and_then_binds_an_account_to_the_agent_of_its_name(house):
    house.configure(agents=TWO, channels={"telegram": {"accounts": {"scout": BOT | {"botToken": "${BOT}"}}}})
    house.env["BOT"] = "1:a-secret-token"
    original = house.home.config_file.read_bytes()
    assert [each.severity for each in await found(house, "routing.default")] == ["error"]
    result = await treat(house.home, house.env)
    assert (result.findings, [each.id for each in result.fixed]) == ([], ["routing.default"])
    assert load_config(house.home, house.env).bindings[0].agent_id == "scout"
    assert "${BOT}" in house.home.config_file.read_text()
    with tarfile.open(result.backup) as archive:
        (saved,) = (member for member in archive if member.name.endswith("/madang.json"))
        assert archive.extractfile(saved).read() == original


async def test_nothing_is_fixed_if_the_backup_fails(house):
    house.home.config_file.chmod(0o644)
    (house.home.path / "backups").write_text("in the way")
    with pytest.raises(OSError):
        await treat(house.home, house.env)
    assert house.home.config_file.stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize(
    ("first", "second", "shadowed"),
    [
        ({}, {"accountId": "default"}, True),
        ({"peer": {"kind": "group", "id": "5"}, "accountId": "*"}, {"peer": {"kind": "channel", "id": "5"}}, True),
        ({"guildId": "g", "roles": ["a", "b"]}, {"guildId": "g", "roles": ["b"]}, True),
        ({"guildId": "g", "roles": ["a"]}, {"guildId": "g", "roles": ["a", "b"]}, False),
        ({"accountId": "*"}, {"accountId": "default"}, False),
        ({"peer": {"kind": "direct", "id": "*"}}, {}, False),
    ],
)
async def test_a_shadowed_binding(house, first, second, shadowed):
    house.configure(agents=TWO, bindings=[bind("main", **first), bind("scout", **second)])
    messages = [each.message for each in await found(house, "binding.shadowed")]
    assert ["bindings[1]" in each and "bindings[0]" in each for each in messages] == [True] * shadowed


async def test_a_binding_for_an_account_that_is_not_there(house):
    house.configure(channels={"telegram": {"accounts": {"news": BOT}}}, bindings=[bind("main")])
    assert "news" in (await found(house, "binding.unused"))[0].fix


async def test_an_account_without_its_token(house):
    house.configure(channels={"telegram": BOT | {"botToken": "${ABSENT_TOKEN}"}})
    assert "ABSENT_TOKEN" in (await found(house, "channel.account"))[0].fix


async def test_a_workspace_that_is_shared_even_through_a_link(house):
    (house.folder / "link").symlink_to(house.workspace)
    house.configure(agents=TWO)
    for folder in ("workspace", "~/link"):
        house.configure(agents={"entries": {"scout": {"workspace": folder}}})
        (finding,) = await found(house)
        assert finding.id == "workspace.shared"
        assert "main and scout" in finding.message


@pytest.mark.parametrize("key", ["bootstrapMaxChars", "bootstrapTotalMaxChars"])
async def test_a_cut_bootstrap_file_names_the_limit_that_cut_it(house, key):
    house.configure(agents={"defaults": {key: 500}})
    house.write("MEMORY.md", "기억 " * 400)
    (finding,) = await found(house, "bootstrap.cut")
    assert "MEMORY.md" in finding.message
    assert f"{key} (500)" in finding.fix


async def test_a_workspace_that_is_missing_or_unreadable(house):
    house.configure(agents=TWO)
    house.configure(agents={"entries": {"scout": {"workspace": "~/gone"}}})
    (house.workspace / "SOUL.md").write_bytes(b"caf\x81 \xff")
    assert [each.id for each in await found(house)] == ["workspace.unreadable", "workspace.missing"]


async def test_no_owner(house):
    house.configure(channels={"telegram": BOT | {"allowFrom": ["7", "8"]}})
    assert "commands.ownerAllowFrom" in (await found(house, "owner.missing"))[0].fix
    house.configure(commands={"ownerAllowFrom": ["telegram:7"]})
    assert not await found(house)


async def test_a_team_bot_whose_memory_is_private(house):
    house.configure(agents=TWO, channels={"telegram": BOT | {"groups": {"-5": {}}}}, bindings=[bind("scout")])
    (finding,) = await found(house)
    assert (finding.id, finding.severity) == ("memory.private", "warning")
    assert "agents.entries.scout.memory.audience" in finding.fix
    for audience, severities in (("private", ["info"]), ("team", ["info"])):
        house.configure(agents={"entries": {"scout": {"memory": {"audience": audience}}}})
        assert [each.severity for each in await found(house)] == severities


async def test_open_direct_messages_with_a_shell(house):
    door = BOT | {"dmPolicy": "open", "allowFrom": ["*"]}
    house.configure(channels={"telegram": door}, commands={"ownerAllowFrom": ["telegram:7"]})
    assert [(each.id, each.severity) for each in await found(house)] == [("dm.open", "warning")]
    house.configure(tools={"toolsBySender": {"*": {"alsoAllow": ["exec"]}}, "exec": {"mode": "full"}})
    assert [(each.id, each.severity) for each in await found(house)] == [("dm.open-shell", "error")]
    house.configure(tools={"exec": {"mode": "deny"}})
    assert not await found(house)


async def test_a_job_that_cannot_deliver_and_a_late_heartbeat(house):
    house.configure(channels={"telegram": BOT}, agents={"defaults": {"heartbeat": {"every": "30m"}}})
    house.write("HEARTBEAT.md", "- Look at the calendar\n")
    house.configure(channels={"telegram": {"enabled": False}})
    await house.start(FakeClock(1_700_000_000))  # long ago, so the next tick is overdue by now

    await house.link.call("GET", "/api/cron/jobs")
    await house.stop()
    assert "late" in (await found(house, "heartbeat.late"))[0].message

    house.configure(channels={"telegram": {"enabled": True}})
    add = ("cron", "add", "--every", "1h", "--message", "News", "--channel", "telegram", "--to", "7")
    assert (await house.cli(*add)).code == 0
    house.configure(channels=None)
    assert "telegram:default" in (await found(house, "cron.destination"))[0].message


async def test_a_model_that_is_absent_or_has_no_key(house):
    house.configure(agents={"defaults": {"model": {"primary": "openai/gpt-5.4", "fallbacks": ["anthropic/x"]}}})
    primary, fallback = await found(house, "model.unusable")
    assert (primary.severity, fallback.severity) == ("error", "warning")
    assert "OPENAI_API_KEY" in primary.fix
    house.configure(agents={"defaults": {"model": None}})
    assert [each.id for each in await found(house)] == ["model.missing"]


async def test_a_missing_cli(house):
    absent = {"command": str(house.folder / "absent")}
    house.configure(agents={"defaults": {"model": "claude-cli/sonnet", "cliBackends": {"claude-cli": absent}}})
    assert "cliBackends.claude-cli.command" in (await found(house, "cli.missing"))[0].fix
    house.configure(agents={"defaults": {"runtime": {"type": "acp", "acp": absent}}})
    assert "ACP" in (await found(house, "cli.missing"))[0].message


async def test_an_acp_binding_is_checked_however_it_spells_its_agent(house):
    runtime = {"acp": {"command": str(house.folder / "absent")}}
    house.configure(agents={"defaults": {"runtime": runtime}}, bindings=[bind("Main") | {"type": "acp"}])
    assert "ACP" in (await found(house, "cli.missing"))[0].message


def claude_with(house, **variables):
    backends.use_backend(house, "claude-cli")
    house.configure(agents={"defaults": {"cliBackends": {"claude-cli": {"env": variables}}}})


async def test_a_logged_out_claude_code(house):
    claude_with(house, ANTHROPIC_API_KEY=None)
    (finding,) = await found(house)
    assert (finding.id, finding.severity) == ("cli.login", "error")
    assert "claude auth login" in finding.fix


async def test_a_logged_out_codex(house):
    codex = {"command": backends.program("codex"), "env": backends.clean_env(house.folder / "codex-home")}
    house.configure(agents={"defaults": {"model": "codex-cli/default", "cliBackends": {"codex-cli": codex}}})
    assert "codex login" in (await found(house, "cli.login"))[0].fix


async def test_an_api_key_that_overrides_a_subscription(house):
    claude_with(house, CLAUDE_CODE_OAUTH_TOKEN="dummy-subscription-token")
    (finding,) = await found(house)
    assert (finding.id, finding.severity) == ("cli.api-key", "warning")
    assert "overrides" in finding.message
    assert "dummy" not in finding.message + finding.fix

    claude_with(house, ANTHROPIC_API_KEY=None)
    house.write(".env", "ANTHROPIC_API_KEY=for-a-skill\n").chmod(0o600)
    assert [(each.id, each.severity) for each in await found(house)] == [("cli.api-key", "info")]


async def test_loose_file_modes_are_tightened(house):
    secrets = house.home.path / ".env"
    secrets.write_text("A=1\n")
    modes = {house.home.path: (0o755, 0o700), secrets: (0o644, 0o600), house.workspace: (0o777, 0o775)}
    for path, (loose, _) in modes.items():
        path.chmod(loose)
    result = await treat(house.home, house.env)
    assert ([each.id for each in result.fixed], result.findings) == (["files.mode"] * 3, [])
    assert all(path.stat().st_mode & 0o777 == tight for path, (_, tight) in modes.items())


async def with_failed_delivery(house):
    async with open_store(load_config(house.home, house.env)) as store:
        await store.outbox.add("key", Destination("telegram", "default", "7"), Outgoing("Hello"), "run")
        await store.outbox.mark(1, "failed", "The bot was blocked.")


async def test_a_message_that_was_not_delivered(house):
    await with_failed_delivery(house)
    assert "blocked" in (await found(house, "delivery.failed"))[0].message


async def test_a_damaged_index_is_rebuilt(house):
    await with_failed_delivery(house)
    with closing(sqlite3.connect(house.home.database)) as db, db:
        db.execute("PRAGMA writable_schema = ON")
        db.execute("UPDATE sqlite_master SET sql = replace(sql, '(run_id)', '(lane)') WHERE name = 'outbox_by_run'")
    result = await treat(house.home, house.env)
    assert [each.id for each in result.fixed] == ["database.damaged"]
    assert [each.id for each in result.findings] == ["delivery.failed"]


async def test_with_postgresql_it_shows_workers_the_queue_and_what_the_cluster_lacks(house):
    from tests.support.cluster import Cluster

    with PostgresServer() as server:
        async with Cluster(house, server.new_database()) as cluster:
            house.configure(diagnostics={"prometheus": {"enabled": True}})
            services = await house.start()
            await house.post("Anyone there?")
            (queued,) = await silences(services.config.current, services.store)
            assert "No worker" in queued.reason
            assert await about(services.config.current, services.store, queued.id) == ([queued], None)
            assert "madang_workers 0.0" in await (await house.http.get(f"{house.url}/metrics")).text()
            alone = await examine(house.home, house.env)
            assert (alone.cluster["workers"], alone.cluster["queue"]["pending"]) == ([], 1)
            assert any("madang worker" in each.fix for each in alone.findings if each.id == "cluster.problem")
            await cluster.start_worker()
            assert "Workers: 1. Queue:" in (await house.cli("doctor")).stdout
            await house.stop()
        server.crash()
        assert [each.id for each in await found(house)] == ["database.unusable"]


async def test_hidden_skills(house):
    needy = (
        '---\nname: video\ndescription: Cut video\nmetadata: {"openclaw": {"requires": {"bins": ["no-such"]}}}\n---\n'
    )
    house.write("skills/video/SKILL.md", needy)
    house.write("skills/fine/SKILL.md", "---\nname: fine\ndescription: Works\n---\nDo it.\n")
    (finding,) = await found(house)
    assert finding.id == "skills.hidden"
    assert finding.message.endswith(": video.")
    assert "no-such" in finding.fix


async def test_a_persona_with_a_definition_and_no_harness(house):
    house.configure(agents={"entries": {"main": {"definition": str(house.write("role.md", "You review code.\n"))}}})
    (finding,) = await found(house)
    assert finding.id == "persona.harness"
    assert "agents.entries.main.harness" in finding.fix


async def test_an_account_that_the_running_gateway_cannot_connect(house):
    async with FakeTelegram() as service:
        rig = Rig(house, service)
        rig.add(**service.bad_account())
        await rig.start()
        assert [each.id for each in await found(house)] == ["channel.down"]
        await house.stop()


async def test_a_config_that_is_absent_or_has_a_key_with_no_effect(house):
    house.configure(talk={"provider": "any"}, agents={"defaults": {"skills": ["absent"]}})
    assert [each.id for each in await found(house)] == ["config.warning", "skills.problem"]
    house.home.config_file.unlink()
    assert "madang onboard" in (await found(house, "config.missing"))[0].fix
