import pytest

from madang.app.starter_files import ensure_workspace
from madang.core.identity import Agent


@pytest.fixture
def agent(tmp_path):
    return Agent("bori", "보리 {1}", tmp_path / "workspace", tmp_path)


def files(agent):
    return {path.name: path.read_text() for path in agent.workspace.glob("*.md")}


def test_a_new_workspace_gets_short_files_with_the_agents_name(agent):
    ensure_workspace(agent)
    assert set(files(agent)) == {"AGENTS.md", "SOUL.md", "IDENTITY.md", "USER.md", "TOOLS.md"}
    assert "보리 {1}" in files(agent)["IDENTITY.md"]
    assert sum(map(len, files(agent).values())) < 500


def test_deleted_files_stay_deleted(agent):
    ensure_workspace(agent)
    for name in files(agent):
        (agent.workspace / name).unlink()
    ensure_workspace(agent)
    assert not files(agent)


def test_a_workspace_with_a_persona_is_left_alone(agent):
    agent.workspace.mkdir()
    (agent.workspace / "SOUL.md").write_text("Mine.")
    ensure_workspace(agent)
    assert files(agent) == {"SOUL.md": "Mine."}


def test_skip_bootstrap_makes_only_the_folder(agent):
    ensure_workspace(agent, skip_bootstrap=True)
    assert list(agent.workspace.iterdir()) == []
