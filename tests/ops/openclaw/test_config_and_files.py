import shutil

import pytest

from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.core.errors import MadangError
from madang.core.identity import SessionKey
from madang.ops.openclaw import import_openclaw
from madang.testing import needs


async def test_comments_and_references_stay_and_paths_follow_their_files(house, openclaw):
    openclaw.write("secrets.json", {"token": "a-token-from-the-vault"})
    openclaw.write("../clawd/SOUL.md", "영혼")
    openclaw.write("../clawd/node_modules/x.js", "x")
    (house.folder / "clawd/CLAUDE.md").symlink_to("SOUL.md")
    openclaw.write(
        "openclaw.json",
        """{
  // 우리 집
  agents: { defaults: { workspace: "~/clawd", models: { "a/one": {}, "b/two": { alias: "two" } } } },
  secrets: { providers: { vault: { source: "file", path: "/home/elsewhere/.openclaw/secrets.json" } } },
  gateway: { auth: { token: { source: "file", provider: "vault", id: "/token" } } },
  channels: { telegram: { botToken: "${BOT_TOKEN}" } },
  someNewSection: { on: true },
}""",
    )

    report = await openclaw.move()
    shutil.rmtree(openclaw.root)
    shutil.rmtree(house.folder / "clawd")

    config, text = load_config(house.home, house.env), house.home.config_file.read_text()
    assert "// 우리 집" in text
    assert "${BOT_TOKEN}" in text
    assert config.gateway.auth.token == "a-token-from-the-vault"
    assert config.agents.defaults.model_policy.allow == ["a/one", "b/two"]
    assert (config.agent().workspace / "CLAUDE.md").read_text() == "영혼"
    assert "someNewSection" in str(report.skipped)
    assert "node_modules" in str(report.skipped)


async def test_includes_are_read_and_a_migrated_model_list_restricts_nothing(house, openclaw):
    openclaw.write("agents.json5", '{ defaults: { models: { "a/one": {} } } }')
    marker = {"migrations": {"modelPolicyAllowlist": True}}
    openclaw.write("openclaw.json", {"agents": {"$include": "agents.json5"}, "meta": marker})

    await openclaw.move()

    config = load_config(house.home, house.env)
    assert list(config.agents.defaults.models) == ["a/one"]
    assert not config.agents.defaults.model_policy.allow
    assert config.gateway.auth.token


async def test_someone_who_tried_madang_first_keeps_their_settings_and_history(house, openclaw):
    house.configure(agents={"defaults": {"skipBootstrap": False}})
    services = await house.start()
    await house.say("just trying")
    openclaw.write(
        "openclaw.json", {"agents": {"defaults": {"model": {"primary": "x/y"}, "userTimezone": "Asia/Seoul"}}}
    )
    openclaw.write("workspace/SOUL.md", "the real persona")
    openclaw.write("agents/main/sessions/sessions.json", {"main": {"sessionId": "s"}})
    openclaw.write(
        "agents/main/sessions/s.jsonl", {"type": "message", "message": {"role": "user", "content": "from before"}}
    )

    report = await openclaw.move()
    await house.say("<<next>>")

    request = house.model.requests[-1]
    assert "the real persona" in request.system
    assert "from before" in str(request.body)
    assert "just trying" in str(await services.store.sessions.entries(SessionKey("main", "main")))
    assert services.config.current.agents.defaults.user_timezone == "Asia/Seoul"
    assert "agents.defaults.model.primary" in [item["name"] for item in report.skipped]
    await openclaw.move(overwrite=True)
    assert load_config(house.home, house.env).agents.defaults.model.primary == "x/y"


async def test_a_config_that_madang_refuses_stops_everything_until_the_key_is_left_out(house, openclaw):
    openclaw.write("openclaw.json", {"session": {"dmScope": "per-planet"}})
    openclaw.write("workspace/SOUL.md", "soul")
    before = openclaw.fingerprint(house.folder)

    with pytest.raises(MadangError, match=r"(?s)openclaw\.json.*session\.dmScope.*--without"):
        await openclaw.move()
    assert openclaw.fingerprint(house.folder) == before
    assert (await openclaw.move(without=["session.dmScope"])).imported


async def test_it_never_writes_into_openclaws_folder(house, openclaw):
    with pytest.raises(MadangError, match="no OpenClaw state"):
        await openclaw.move()
    openclaw.configure()
    openclaw.write("workspace/SOUL.md", "soul")
    before, inside = openclaw.fingerprint(), openclaw.root / "madang"
    with pytest.raises(MadangError, match="MADANG_HOME"):
        await import_openclaw(openclaw.root, Home(inside, inside / "madang.json"), house.env)
    house.configure(agents={"defaults": {"workspace": "~/.openclaw/workspace"}})

    assert "already points" in str((await openclaw.move()).skipped)
    assert openclaw.fingerprint() == before


async def test_openclaws_documented_configs_all_import(tmp_path):
    samples = sorted(needs.shared("data/openclaw-configs").glob("*.json5"))
    for sample in samples:
        (user := tmp_path / sample.stem / ".openclaw").mkdir(parents=True)
        shutil.copy(sample, user / "openclaw.json")
        home, env = Home(user.parent / ".madang", user.parent / ".madang/madang.json"), {"HOME": str(user.parent)}

        assert not (await import_openclaw(None, home, env)).failed, sample
        config = load_config(home, env)
        assert all(config.agent(id).workspace.is_relative_to(home.path) for id in config.agent_ids), sample
    assert len(samples) > 40


async def test_an_account_that_will_not_start_is_named(openclaw):
    openclaw.configure({"channels": {"whatsapp": {"allowFrom": ["+821000000000"]}, "telegram": {"botToken": "1:a"}}})
    (note,) = [note for note in (await openclaw.move(dry_run=True)).notes if "will not start" in note]
    assert "whatsapp:default" in note
    assert "WhatsApp Web" in note
