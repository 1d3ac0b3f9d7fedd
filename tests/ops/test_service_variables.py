"""The installed service runs with what the shell gave."""

from pathlib import Path

import pytest

from madang.config.loading.loader import load_config
from madang.ops.doctor.host import check_service
from madang.ops.service import GatewayService

both = pytest.mark.parametrize("program", ["systemctl", "launchctl"])
NEEDED = {
    "ANTHROPIC_BASE_URL": "http://127.0.0.1:1/anthropic",
    "GROQ_API_KEY_2": "for-a-job-or-model-command",
    "BARE_NAME": "a-key-by-its-name",
    "OLLAMA_HOST": "off",
    "OLLAMA_CONTEXT_LENGTH": "64000",
    "SEARXNG_BASE_URL": "http://127.0.0.1:1/search",
    "BRAVE_API_KEY": "for-web-search",
    "AWS_REGION": "ap-northeast-2",
    "AWS_SECRET_ACCESS_KEY": "for-bedrock",
    "https_proxy": 'http://me:100%"x\\@127.0.0.1:1',
    "REQUESTS_CA_BUNDLE": "/office/ca.pem",
    "TZ": "Asia/Seoul",
    "MADANG_INCLUDE_ROOTS": "/office/configs",
    "DOCKER_HOST": "unix:///nowhere/docker.sock",
    "HF_HUB_OFFLINE": "1",
    "JAVA_HOME": "/opt/java",
    "WEATHER_TOKEN": "for-a-skill",
    "AUDIT_URL": "for-a-hook",
    "NOTES_TOKEN": "for-an-mcp-server",
    "OFFICE": "over-the-configs-own",
}


@pytest.fixture
async def service(house, manager, program):
    manager(program)
    told = []
    service = GatewayService(house.home, told.append, house.env)
    service.told = told
    yield service
    await service.stop()


async def of_process(service):
    raw = Path(f"/proc/{(await service.status())['pid']}/environ").read_text()
    return dict(pair.split("=", 1) for pair in raw.split("\0") if pair)


async def seen_by(service, house):
    return load_config(house.home, await of_process(service)).env


def findings(house):
    return [finding.message for finding in check_service(load_config(house.home, house.env))]


@both
async def test_the_service_has_all_that_the_set_up_uses_and_nothing_else(house, service):
    house.configure(
        agents={"defaults": {"model": {"primary": "openai/gpt-5.4", "fallbacks": ["amazon-bedrock/nova"]}}},
        models={"providers": {"mine": {"baseUrl": "http://127.0.0.1:1", "apiKey": "BARE_NAME"}}},
        mcp={"servers": {"notes": {"command": "notes", "enabled": False, "env": {"TOKEN": "${NOTES_TOKEN}"}}}},
        env={"vars": {"OFFICE": "the-configs-own"}},
    )
    needs = 'metadata: {"openclaw": {"requires": {"env": ["%s"]}, "events": ["command:new"]}}'
    house.write("skills/weather/SKILL.md", f"---\nname: weather\ndescription: Rain\n{needs % 'WEATHER_TOKEN'}\n---\nGo")
    (hook := house.home.path / "hooks/audit").mkdir(parents=True)
    (hook / "HOOK.md").write_text(f"---\nname: audit\n{needs % 'AUDIT_URL'}\n---\n")
    (hook / "handler.py").write_text("def handler(event): pass\n")
    needed = NEEDED | {"OPENAI_API_KEY": "sk-private", "OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
    house.env |= needed | {"UNRELATED_TOKEN": "not-ours", "MADANG_ONBOARD_API_KEY": "spent"}
    await service.install()

    seen = await seen_by(service, house)
    assert {name: seen.get(name) for name in needed} == needed
    assert not {"UNRELATED_TOKEN", "MADANG_ONBOARD_API_KEY"} & seen.keys()
    in_process = await of_process(service)
    assert {"AWS_REGION", "REQUESTS_CA_BUNDLE", "JAVA_HOME", "HF_HUB_OFFLINE"} <= in_process.keys()
    assert not {"AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY"} & in_process.keys()
    assert findings(house) == []


@both
async def test_the_shell_wins_over_dotenv_and_a_barer_shell_loses_nothing(house, service):
    house.configure()
    (dotenv := house.home.path / ".env").write_text("OPENAI_BASE_URL=http://127.0.0.1:1/old\n")
    house.env |= {"OPENAI_BASE_URL": "http://127.0.0.1:1/new", "https_proxy": NEEDED["https_proxy"], "TZ": "UTC"}
    await service.install()
    assert (await seen_by(service, house))["OPENAI_BASE_URL"].endswith("/new")
    assert dotenv.read_text().startswith("OPENAI_BASE_URL=http://127.0.0.1:1/old\n")
    assert "differ over OPENAI_BASE_URL" in " ".join(service.told)

    del house.env["OPENAI_BASE_URL"], house.env["https_proxy"]
    house.env["TZ"] = ""
    await service.install()
    seen = await seen_by(service, house)
    assert seen["OPENAI_BASE_URL"].endswith("/old")
    assert seen["https_proxy"] == NEEDED["https_proxy"]
    assert "TZ" not in seen


@both
async def test_the_doctor_names_what_an_installed_service_lacks(house, service):
    house.configure()
    assert findings(house) == []
    await service.install()
    house.env |= {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1", "GROQ_API_KEY": "another-project", "LANG": "ko_KR.UTF-8"}
    found = (await house.cli("doctor", "--json")).json["findings"]
    assert [finding["message"] for finding in found if finding["id"] == "service.variables"] == [
        "The installed service lacks this shell's OPENAI_BASE_URL, so it runs with other settings."
    ]
