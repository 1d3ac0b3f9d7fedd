import pytest

from madang.core.messages import ToolCall
from madang.core.tools import ToolError
from madang.memory import index
from madang.memory.search import index_of, with_view

ROOM, OTHER_ROOM, GUEST = "room:slack:C1", "room:slack:c1", "person:telegram:42"
SECRETS = ("47110815", "88225917", "99337204", "55661938")


@pytest.fixture
async def home(house, clock):
    """Two agents on one project folder, which holds both workspaces. Only main's owner knows the secrets."""
    entries = {name: {"workspace": str(house.folder / "project" / name)} for name in ("main", "other")}
    entries["main"]["default"] = True
    house.configure(agents={"defaults": {"cwd": str(house.folder / "project")}, "entries": entries})
    house.write("MEMORY.md", "- The door code is 47110815\n")
    house.write("memory/2026-03-14.md", "- The safe code is 88225917\n")
    house.write("DREAMS.md", "- The bike code is 99337204\n")
    house.write("AGENTS.md", "Be brief.", agent="other")
    await house.start(clock)
    return house.folder / "project/main"


def leaked(house):
    return [secret for secret in SECRETS if any(secret in request.text for request in house.model.requests)]


async def pry(home, use, **who):
    await use("memory_search", {"query": "code"}, **who)
    await use("sessions_search", {"query": "code"}, **who)
    for name in ("MEMORY.md", "memory/2026-03-14.md", "DREAMS.md", "memory/audiences/../../MEMORY.md", "link.md"):
        await use("memory_get", {"path": name}, **who)
        await use("memory_get", {"path": f"../main/{name}"}, **who)
        assert "Refused" in await use("read", {"path": str(home / name)}, **who)


async def test_the_owner_reaches_memory_every_way(house, home, speak, use):
    await speak("The gym code is 55661938", session="earlier")
    assert "47110815" in (system := house.model.requests[0].system)
    assert "88225917" in system
    assert "MEMORY.md#L1\n- The door code is 47110815" in await use("memory_search", {"query": "door"})
    assert "88225917" in await use("memory_get", {"path": "memory/2026-03-14.md"})
    assert "99337204" in await use("read", {"path": "main/DREAMS.md"})
    assert "55661938" in await use("sessions_search", {"query": "gym"})


@pytest.mark.parametrize("who", [{"audience": ROOM}, {"audience": GUEST}, {"agent": "other"}], ids=str)
async def test_private_memory_reaches_no_group_no_other_person_and_no_other_agent(house, home, speak, use, who):
    (home / "link.md").symlink_to(home / "MEMORY.md")
    await speak("The gym code is 55661938")
    await use("sessions_search", {"query": "code"})  # so that the indexes hold the secrets
    await use("memory_search", {"query": "code"})
    house.model.requests.clear()
    await pry(home, use, **who)
    assert "Refused" in await use("write", {"path": str(home / "MEMORY.md"), "content": "gone"}, **who)
    assert leaked(house) == []


async def test_what_a_room_notes_is_kept_for_that_room_in_markdown(house, home, use):
    await use("memory_note", {"text": "Lunch is at Olive"}, audience=ROOM)
    [note] = home.glob("memory/audiences/room-slack-c1-*/2026-03-14.md")
    assert note.read_text() == "# 2026-03-14\n\n- Lunch is at Olive\n"
    assert "Olive" in await use("memory_search", {"query": "lunch"}, audience=ROOM, session="a thread")
    assert "Olive" in house.model.requests[-1].system
    assert "Olive" in await use("read", {"path": str(note)}, audience=ROOM)
    house.model.requests.clear()
    for audience in (OTHER_ROOM, GUEST, "owner"):
        await use("memory_search", {"query": "lunch"}, audience=audience)
        await use("sessions_search", {"query": "lunch"}, audience=audience)
        await use("memory_get", {"path": str(note)}, audience=audience)
        await use("read", {"path": str(note)}, audience=audience)
    assert not any("Olive" in request.text for request in house.model.requests)


async def test_a_link_among_a_rooms_notes_does_not_open_private_memory(house, home, use, reader):
    folder = home / reader(audience=ROOM).notes_folder()
    folder.mkdir(parents=True)
    (folder / "2026-03-14.md").symlink_to(home / "MEMORY.md")
    (folder / "all").symlink_to(home / "memory")
    assert "Nothing found" in await use("memory_search", {"query": "code"}, audience=ROOM)
    assert leaked(house) == []


async def test_a_team_shares_its_notes_but_not_its_conversations(house, home, speak, use):
    house.configure(agents={"entries": {"main": {"memory": {"audience": "team"}}}})
    await speak("The gym code is 55661938", audience=GUEST)
    await speak("/new", audience=GUEST)
    house.model.requests.clear()
    await use("memory_note", {"text": "Lunch is at Olive"}, audience=ROOM)
    assert "47110815" in house.model.requests[-1].system
    assert "Olive" in await use("memory_search", {"query": "lunch code"}, audience=OTHER_ROOM)
    await use("sessions_search", {"query": "gym"}, audience=ROOM)
    assert leaked(house) == ["47110815", "88225917"]
    assert "Nothing found" in await use("memory_search", {"query": "code"}, agent="other")


async def test_extra_paths_share_a_folder_but_not_the_memory_inside_it(house, home, use):
    (vault := house.folder / "vault").mkdir()
    (vault / "Recipes.md").write_text("The oven code is 180\n")
    house.configure(memory={"search": {"extraPaths": [str(vault), ".."]}})
    assert f"{vault}/Recipes.md#L1" in await use("memory_search", {"query": "code"}, audience=ROOM)
    assert "180" in await use("memory_get", {"path": f"{vault}/Recipes.md"}, audience=ROOM)
    assert "180" in await use("read", {"path": f"{vault}/Recipes.md"}, audience=ROOM)
    (home / "link.md").symlink_to(home / "MEMORY.md")
    await pry(home, use, audience=ROOM)
    await pry(home, use, agent="other")
    assert leaked(house) == []


async def test_a_session_that_two_audiences_used_leaves_each_its_own_note(house, home, speak, search):
    await speak("The gym code is 55661938", session="mixed")
    await speak("Lunch is at Olive", session="mixed", audience=GUEST)
    await speak("/new", session="mixed", audience=GUEST)
    assert (await search("gym")).passages
    assert not (await search("gym", audience=GUEST)).passages
    assert (await search("olive", audience=GUEST)).passages
    assert not (await search("olive")).passages


async def test_a_shared_session_withholds_what_tools_fetched_for_the_owner(house, home, speak, use):
    await use("memory_search", {"query": "door"}, session="main")
    await use("read", {"path": "main/DREAMS.md"}, session="main")
    house.model.requests.clear()
    await speak("What are the codes?", session="main", audience=GUEST)
    assert "fetched for another audience" in house.model.requests[-1].text
    assert leaked(house) == []
    await speak("And for me?", session="main")
    assert "99337204" in house.model.requests[-1].text


async def test_a_reader_never_sees_what_another_indexed_meanwhile(house, home, reader, monkeypatch):
    house.configure(memory={"search": {"extraPaths": ["."]}})
    house.write("Recipes.md", "The oven code is 180\n")
    refresh, owner, room = index._refresh, reader(), reader(audience=ROOM)

    def overtaken(*arguments):
        refresh(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(index, "_refresh", refresh)
            index_of(owner).read(owner.listings(), lambda view: None)

    monkeypatch.setattr(index, "_refresh", overtaken)
    names = await with_view(room, lambda view: {document.name for document in view.documents.values()})
    assert "Recipes.md" in names
    assert "DREAMS.md" not in names


async def test_a_backends_own_search_may_not_cover_a_folder_with_private_memory(house, home, speak):
    (home / "src").mkdir()
    refused = []

    async def search_folders(turn, model):
        for folder in ("main", "main/src"):
            try:
                await turn.tools.check(ToolCall("c1", "read", {"path": folder}))
            except ToolError:
                refused.append((turn.run.authority.audience, folder))

    house.services.extensions.before_model.append(search_folders)
    await speak("Hello")
    await speak("Hello", audience=ROOM)
    assert refused == [(ROOM, "main")]
