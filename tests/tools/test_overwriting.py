"""No tool loses what a file holds: not the part that a run never saw, and not what was hidden from it."""

import asyncio
import json
import threading
from datetime import UTC, datetime

import pytest

from madang.memory.notes import append_lines
from madang.testing import Reply
from madang.tools import files
from tests.support.pictures import png

LONG = "".join(f"- fact {number} about the household\n" for number in range(901))
PASSWORD, OTHER = "s3cr3t-db-pass", "an0ther-cache-pass"
TWO = "db:\n  port: 5432\n  password: {}\ncache:\n  port: 6379\n  password: {}\n"


def patch(*lines):
    return "\n".join(("*** Begin Patch", *lines, "*** End Patch"))


def marker(name, **arguments):
    return f"[[tool {name} {json.dumps(arguments)}]]"


REPLACEMENTS = {
    "write": lambda name: ("write", {"path": name, "content": "new\n"}),
    "delete": lambda name: ("apply_patch", {"input": patch(f"*** Delete File: {name}")}),
    "add again": lambda name: (
        "apply_patch",
        {"input": patch(f"*** Delete File: {name}", f"*** Add File: {name}", "+new")},
    ),
    "move and delete": lambda name: (
        "apply_patch",
        {"input": patch(f"*** Update File: {name}", "*** Move to: away", "*** Delete File: away")},
    ),
}


@pytest.mark.parametrize("how", REPLACEMENTS)
async def test_a_file_is_replaced_only_once_its_present_content_is_seen(house, call, how):
    path = house.write("list.md", "- milk\n- eggs\n- rice\n")
    tool, arguments = REPLACEMENTS[how]("list.md")
    await house.start()

    assert "you have not read it" in await call(tool, **arguments)
    await call("read", path="list.md", limit=2)
    assert "Read it to its last page" in await call(tool, **arguments)
    await call("read", path="list.md", offset=3)
    path.write_text("- milk\n- eggs\n")  # a removal is a change too
    assert "Nothing changed" in await call(tool, **arguments)
    assert path.read_text() == "- milk\n- eggs\n"

    await call("read", path=str(path))
    assert "Nothing changed" not in await call(tool, **arguments)
    assert not path.exists() or path.read_text() == "new\n"


async def test_memory_that_was_cut_in_the_prompt_must_be_read_to_its_end(house, call):
    path = house.write("MEMORY.md", LONG)
    await house.start()

    await call("edit", path="MEMORY.md", oldText="fact 0 ", newText="fact zero ")
    assert "use edit" in await call("write", path="MEMORY.md", content="short")
    first = await call("read", path="MEMORY.md")
    assert "Nothing changed" in await call("write", path="MEMORY.md", content="short")
    assert path.read_text().count("\n") == 901

    await call("read", path="MEMORY.md", offset=int(first.rpartition("=")[2].rstrip(".]")))
    assert "Wrote" in await call("write", path="MEMORY.md", content="short")


async def test_honest_use_is_not_refused(house, call):
    house.write("MEMORY.md", "- likes tea\n")
    house.write("empty.txt", "\n")
    house.write("memory/2020-01-01.md", "# Day\n\n- rain\n")
    house.write("wide.txt", "x" * 20_000)
    house.write("skills/tea/SKILL.md", "---\nname: tea\ndescription: Brew.\n---\nRun {baseDir}/brew.\n")
    (house.workspace / "memo.txt").write_bytes("첫째 줄입니다\r\n둘째 줄입니다\r\n".encode("cp949"))
    (house.workspace / "me.png").write_bytes(png(8, 8))
    await house.start()
    steps = [
        marker("edit", path="MEMORY.md", oldText="tea", newText="coffee"),
        marker("write", path="a.txt", content="one\ntwo\n"),
        marker("edit", path="a.txt", edits=[{"oldText": "two\n", "newText": "three\n"}]),
        marker("apply_patch", input=patch("*** Update File: a.txt", "-one", "+zero", "*** Add File: b.txt", "+b")),
        marker("memory_get", path="memory/2020-01-01.md"),
        marker("read", path="wide.txt", offset=2),
        *(marker("read", path=name) for name in ("memo.txt", "me.png", "wide.txt", "skills/tea/SKILL.md")),
    ]
    names = ["MEMORY.md", "empty.txt", "a.txt", "b.txt", "memo.txt", "me.png", "wide.txt", "memory/2020-01-01.md"]
    names.append("skills/tea/SKILL.md")

    await house.say(" ".join([*steps, *(marker("write", path=name, content="new") for name in names)]))

    assert [name for name in names if (house.workspace / name).read_bytes() != b"new"] == []


async def test_a_read_counts_after_a_restart_but_not_in_another_session_or_after_new(house, call):
    house.write("list.md", "- milk\n")
    await house.start()
    for session in ("kept", "cleared"):
        await call("read", session, path="list.md")
    await house.say("/new", session="cleared")
    await house.stop()
    await house.start()

    for session in ("cleared", "stranger"):
        assert "Nothing changed" in await call("write", session, path="list.md", content="")
    assert "Wrote" in await call("write", "kept", path="list.md", content="")


async def test_a_read_whose_result_the_model_has_yet_to_get_does_not_count(house):
    path = house.write("list.md", "- milk\n")
    house.model.script(Reply(calls=[("read", {"path": "list.md"}), ("write", {"path": "list.md", "content": "x"})]))
    await house.start()
    await house.say("go")
    assert path.read_text() == "- milk\n"


async def test_a_read_that_was_shortened_to_fit_the_window_does_not_count(house, call):
    house.configure(models={"providers": {"fake": {"models": [{"id": "model", "contextWindow": 12_000}]}}})
    house.configure(agents={"defaults": {"compaction": {"enabled": False}}})
    house.write("list.md", "".join(f"- 장보기 목록의 {number}번째 항목\n" for number in range(600)))
    await house.start()
    assert "cut to save room" in await call("read", path="list.md")
    assert "Nothing changed" in await call("write", path="list.md", content="x")


async def test_of_two_sessions_that_rewrite_one_list_the_later_is_refused(house, call):
    path = house.write("list.md", "- milk\n")
    await house.start()
    items = ("eggs", "rice")
    for item in items:
        await call("read", item, path="list.md")

    writes = {item: marker("write", path="list.md", content=f"- milk\n- {item}\n") for item in items}
    await asyncio.gather(*(house.say(text, session=item) for item, text in writes.items()))

    results = [request.tool_results[-1] for request in house.model.requests if len(request.calls) == 2]
    assert sorted("it has changed since" in result for result in results) == [False, True]
    assert path.read_text().count("\n") == 2


async def test_an_edit_does_not_lose_a_note_that_is_added_meanwhile(house, monkeypatch):
    path = house.write(f"memory/{datetime.now(UTC).date()}.md", "- first\n")
    note, save = threading.Thread(target=append_lines, args=(path, ["- meanwhile"], "")), files.write_atomic

    def save_late(*arguments):
        note.start()
        note.join(0.3)  # it ends only if nothing holds it back
        save(*arguments)

    monkeypatch.setattr(files, "write_atomic", save_late)
    await house.start()
    await house.say(marker("edit", path=str(path), oldText="first", newText="edited"))
    await asyncio.to_thread(note.join)
    assert path.read_text() == "- edited\n- meanwhile\n"


@pytest.fixture
async def secrets(house):
    house.write(".env", f"DB_PASSWORD={PASSWORD}\nCACHE_PASSWORD={OTHER}\n")
    await house.start()


@pytest.mark.parametrize(
    "text",
    [
        f"port: 5432\npassword: {PASSWORD}\n",
        TWO.format(PASSWORD, OTHER),
        f"url: postgres://me:{PASSWORD}@db:5432/app\n",
        f'{{"port": 5432, "password": "{PASSWORD}", "token": "{OTHER}"}}\n',
        f"# logs show [masked]\nport: 5432\npassword: {PASSWORD}\n",
        '<gateway port="5432">\n  a &lt; b\n</gateway>\n',
        "<gateway>\nport 5432\nwritten as &lt;gateway>\n",
    ],
)
@pytest.mark.parametrize("how", ["write", "edit", "update", "add again"])
async def test_what_read_hid_survives_a_change_of_port(house, call, secrets, text, how):
    path = house.write("app.yaml", text)
    shown = await call("read", path="app.yaml")
    changed = shown.replace("5432", "6000")
    old, new = ([sign + line for line in it.split("\n")] for sign, it in (("-", shown), ("+", changed)))
    tool, arguments = {
        "write": ("write", {"path": "app.yaml", "content": changed + "\n"}),
        "edit": ("edit", {"path": "app.yaml", "oldText": shown, "newText": changed}),
        "update": ("apply_patch", {"input": patch("*** Update File: app.yaml", *old, *new)}),
        "add again": ("apply_patch", {"input": patch("*** Delete File: app.yaml", "*** Add File: app.yaml", *new)}),
    }[how]

    await call(tool, **arguments)

    assert shown != text.strip()
    assert path.read_text() == text.replace("5432", "6000")
    assert "Wrote" in await call("write", path="app.yaml", content="")  # the run knows what it made


async def test_a_mask_that_cannot_be_placed_is_refused(house, call, secrets):
    path = house.write("app.yaml", TWO.format(PASSWORD, OTHER))
    db, cache = (shown := await call("read", path="app.yaml") + "\n").split("cache:")

    for content in (f"cache:{cache}{db}", f"cache:{cache}", shown.replace("password", "pass")):
        assert "Use edit" in await call("write", path="app.yaml", content=content)
    moved = patch("*** Delete File: app.yaml", "*** Add File: new.yaml", "+password: [masked]")
    assert "Move to" in await call("apply_patch", input=moved)
    assert path.read_text() == TWO.format(PASSWORD, OTHER)

    await call("edit", path="app.yaml", oldText=db, newText="")
    assert path.read_text() == f"cache:\n  port: 6379\n  password: {OTHER}\n"


async def test_a_mask_in_another_file_is_plain_text_and_the_model_is_told(house, call, secrets):
    assert "a secret cannot be copied" in await call("write", path="copy.yaml", content="password: [masked]")
    assert (house.workspace / "copy.yaml").read_text() == "password: [masked]"


@pytest.mark.parametrize("where", ["agent", "gateway"])
async def test_plain_words_are_not_secrets(house, call, where):
    plain = {"JIRA_PROJECT_KEY": "marketing", "SORT_KEY": "created_at", "POSTGRES_PASSWORD": "postgres"}
    plain["SPACE_KEY"] = "K8SOPS"
    secret = {"DB_PASSWORD": "sunshine", "STRIPE_KEY": "qzkxvwjrmplhtnbd", "MAIL_PASSWORD": "hunter2"}
    if where == "gateway":
        house.env |= plain | secret
    else:
        house.write(".env", "".join(f"{name}={value}\n" for name, value in (plain | secret).items()))
    house.write("plan.md", " ".join((plain | secret).values()))
    await house.start()
    assert await call("read", path="plan.md") == "marketing created_at postgres K8SOPS [masked] [masked] [masked]"


async def test_the_secret_of_an_agent_that_has_had_no_turn_is_masked(house, call):
    house.configure(agents={"entries": {"main": {"default": True, "workspace": str(house.workspace)}, "other": {}}})
    house.write(".env", f"DB_PASSWORD={PASSWORD}\n", agent="other")
    house.write("app.yaml", f"password: {PASSWORD}")
    await house.start()
    assert await call("read", path="app.yaml") == "password: [masked]"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp949"])
async def test_a_rewritten_file_keeps_its_encoding_and_line_ends(house, call, encoding):
    (path := house.workspace / "prices.csv").write_bytes("품목,가격\r\n우유,2500\r\n".encode(encoding))
    await house.start()
    shown = await call("read", path="prices.csv")
    assert "keeps its encoding" in await call("write", path="prices.csv", content=shown.replace("25", "27") + "\n")
    assert path.read_bytes() == "품목,가격\r\n우유,2700\r\n".encode(encoding)


@pytest.mark.parametrize(("word", "encoding", "name"), [("우유", "cp949", "CP949"), ("café", "cp1252", "Windows-1252")])
async def test_a_change_of_encoding_is_reported(house, call, word, encoding, name):
    path = house.workspace / "a.csv"
    await house.start()
    for new, changed in (("🥛", True), ("2", False)):
        for tool, arguments in {
            "write": {"path": "a.csv", "content": f"{word},{new}\n"},
            "edit": {"path": "a.csv", "oldText": "1", "newText": new},
            "apply_patch": {"input": patch("*** Update File: a.csv", f"-{word},1", f"+{word},{new}")},
        }.items():
            path.write_bytes(f"{word},1\n".encode(encoding))
            await call("read", path="a.csv")
            result = await call(tool, **arguments)
            assert path.read_bytes() == f"{word},{new}\n".encode("utf-8-sig" if changed else encoding)
            assert (f"changed from {name} to UTF-8 with a BOM" in result) == changed
            assert ("keeps its encoding" in result) == (not changed)
