"""Folders are found in any letter case and with decomposed Hangul, and are guarded as under their usual names."""

import json
import unicodedata
import uuid
from datetime import date

import pytest

from madang.config.loading.loader import ConfigError, load_config
from madang.core.identity import Authority, Route, SessionKey
from madang.core.messages import Text
from madang.core.runs import Input
from madang.memory.notes import append_note
from madang.memory.scope import MemoryScope, memory_places
from madang.ops.doctor.host import check_modes


async def call(house, tool, audience="owner", **arguments):
    marker, route = Text(f"[[tool {tool} {json.dumps(arguments)}]]"), Route(SessionKey("main", audience), "default")
    input = Input(uuid.uuid4().hex, route, (marker,), Authority("channel", owner=True, audience=audience))
    await house.services.runtime.submit(input)
    await house.services.runtime.result(input.source_id)
    return house.model.requests[-1].tool_results[-1]


async def test_a_workspace_and_a_file_from_a_mac_are_found_by_their_composed_names(house):
    folder = house.folder / unicodedata.normalize("NFD", "Homes/비서")
    folder.mkdir(parents=True)
    (folder / "SOUL.md").write_text("Speak calmly.")
    (recipe := folder / unicodedata.normalize("NFD", "요리.txt")).write_text("Boil it.")
    house.configure(agents={"entries": {"main": {"workspace": "~/homes/비서"}}})
    await house.start()
    await call(house, "edit", path="요리.txt", oldText="Boil", newText="Fry")
    assert recipe.read_text() == "Fry it."
    assert "Speak calmly." in house.model.requests[-1].system
    assert "does not exist" in await call(house, "read", path="soul.md")  # in a project, case tells files apart


async def test_folders_that_appear_later_in_two_spellings_are_both_read(house):
    await house.start()
    await house.say("Hello")
    for top, dish in ((str.lower, "stew"), (str.title, "rice")):
        house.write(f"{top('skills')}/{dish}/SKILL.md", f"---\ndescription: Cook {dish}\n---\nDo it.")
        house.write(f"{top('flows')}/{dish}.yaml", "steps: [{wait: 1s}]")
        house.write(f"{top('memory')}/{dish}.md", f"- Lunch was {dish}")
    told = [(await house.say(command)).text for command in ("/skills", "/flows")]
    for text in (*told, await call(house, "memory_search", query="lunch")):
        assert "stew" in text, text
        assert "rice" in text, text


async def test_memory_get_takes_a_name_as_a_model_would_type_it(house):
    house.write(unicodedata.normalize("NFD", "Memory/요리.md"), "- Stew")
    await house.start()
    assert "- Stew" in await call(house, "memory_get", path="memory/요리.md")


def test_a_note_is_added_to_the_days_file_however_it_is_spelled(house):
    path = house.write("Memory/2026-03-02.MD", "- Stew\n")
    append_note(MemoryScope(load_config(house.home, house.env), "main"), date(2026, 3, 2), "Rice")
    assert path.read_text() == "- Stew\n- Rice\n"
    assert [it.name for it in house.workspace.iterdir()] == ["Memory"]


async def test_memory_in_another_spelling_stays_with_its_audience(house):
    (vault := house.workspace / "vault").mkdir()
    (house.workspace / "Memory").symlink_to(vault)
    house.write("Memory/door.md", "- The door code is 48213706")
    curated = house.write("Memory.md", "- The bike code is 99337204")
    await house.start()
    await call(house, "memory_note", "room:irc:kitchen", text="The fridge code is 11006275")
    in_room = await call(house, "memory_search", "room:irc:kitchen", query="code")
    alone = await call(house, "memory_search", query="code")
    assert "11006275" in in_room
    assert "48213706" not in in_room
    assert "99337204" not in in_room
    assert "11006275" not in alone
    assert "48213706" in alone
    assert "99337204" in alone
    assert "Refused" in await call(house, "read", "room:irc:kitchen", path="vault/door.md")
    assert {curated, house.workspace / "Memory"} < set(memory_places(house.workspace))  # what a sandbox hides


async def test_a_guard_in_another_spelling_guards_and_cannot_be_rewritten(house):
    house.write("Hooks/guard/HOOK.md", "---\nevents: [before-tool]\ntools: [ls]\n---\n")
    house.write("Hooks/guard/Handler.SH", """echo '{"refuse": "not today"}'""")
    house.configure(hooks={"internal": {"entries": {"guard": {"enabled": True}}}})
    await house.start()
    assert "not today" in await call(house, "ls")
    for path in ("Hooks/guard/Handler.SH", "Hooks/guard/handler.py", "HOOKS/guard/HOOK.md"):
        assert "a hook that is in force" in await call(house, "write", path=path, content="")


def test_the_doctor_sees_keys_that_others_can_read_in_another_spelling(house):
    house.write(".ENV", "KEY=1").chmod(0o644)
    (finding,) = check_modes(house.home, load_config(house.home, house.env))
    assert ".ENV has mode 644" in finding.message


@pytest.mark.parametrize(
    "keys",
    [
        {"workspace": "~/Coach"},
        {"workspace": "~/Coach/memory"},
        {"cwd": "~/COACH"},
        {"agentDir": "~/Keys"},
        {"harness": "~/Coach/memory"},
    ],
)
def test_another_spelling_never_leads_into_another_agents_folder(house, keys):
    for name in ("coach/memory", "keys"):
        (house.folder / name).mkdir(parents=True)
    coach = {"workspace": "~/coach", "agentDir": "~/keys", "default": True}
    house.configure(agents={"entries": {"coach": coach, "desk": keys}})
    ((key, written),) = keys.items()
    with pytest.raises(ConfigError, match=f'desk.{key} .*a folder of "coach"'):
        load_config(house.home, house.env)
    (house.folder / written[2:]).mkdir(parents=True)
    assert load_config(house.home, house.env).path(written) == house.folder / written[2:]


def test_two_spellings_that_the_disk_takes_for_one_folder_are_refused(house):
    (house.folder / "coach").mkdir()
    (house.folder / "Coach").symlink_to("coach")  # as on macOS
    entries = {"coach": {"workspace": "~/coach", "default": True}, "desk": {"workspace": "~/Coach"}}
    house.configure(agents={"entries": entries})
    with pytest.raises(ConfigError, match='a folder of "coach"'):
        load_config(house.home, house.env)


def test_agents_may_share_a_project_and_a_parent_folder_in_another_spelling(house):
    for name in ("homes/desk", "vault"):
        (house.folder / name).mkdir(parents=True)
    entries = {"coach": {"cwd": "~/vault", "default": True}, "desk": {"cwd": "~/Vault"}}
    house.configure(agents={"defaults": {"workspace": "~/Homes"}, "entries": entries})
    desk = load_config(house.home, house.env).agent("desk")
    assert (desk.workspace, desk.cwd) == (house.folder / "homes/desk", house.folder / "vault")


async def test_a_python_handler_runs_under_a_name_in_capitals(house):
    house.write("hooks/guard/HOOK.md", "---\nevents: [before-tool]\n---\n")
    house.write("hooks/guard/HANDLER.PY", "def handler(event):\n    return {'refuse': 'not today'}")
    house.configure(hooks={"internal": {"entries": {"guard": {"enabled": True}}}})
    await house.start()
    assert "not today" in await call(house, "ls")
