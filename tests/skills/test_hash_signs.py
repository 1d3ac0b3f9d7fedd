"""A `#` in the text of a harness, flow, skill or hook is kept, or reported with its line."""

import pytest

from madang.config.loading.loader import load_config
from madang.flows.files import read_plan
from madang.hooks.catalogue import find_hooks
from madang.ops.doctor import examine
from madang.personas.documents import parse_harness
from madang.skills.skill import load_skill

SENTENCE = "Post it in #team and nowhere else"


@pytest.mark.parametrize("other", ["", "name: Use when: asked\n"], ids=["valid", "beside invalid YAML"])
@pytest.mark.parametrize(
    ("line", "key", "value", "reported"),
    [
        (f"message: {SENTENCE}", "message", SENTENCE, False),
        ("message: 😀 결과를 #공지 채널에 올려", "message", "😀 결과를 #공지 채널에 올려", False),
        ("message: #team first", "message", "#team first", False),
        ("message: Post it\n      in #team", "message", "Post it in #team", False),
        ("message: Post it  # weekly", "message", "Post it", False),
        ("message: 'Post in #a' #weekly", "message", "Post in #a", False),
        ("message: Press the # key", "message", "Press the # key", True),
        ("message: Post it in  #team and go", "message", "Post it in  #team and go", True),
        ("message: Reminder: post it in #team  # weekly", "message", "Reminder: post it in #team", False),
        ("message: [urgent] @mina, post it", "message", "[urgent] @mina, post it", False),
        ("to: #team\n    message: Hi", "to", "#team", False),
        ("tz: UTC #note\n    message: Hi", "tz", "UTC", True),
        ("tz: UTC # note\n    message: Hi", "tz", "UTC", False),
    ],
)
def test_a_schedule_keeps_its_text_and_its_comments(other, line, key, value, reported):
    harness = parse_harness(f"---\nschedules:\n  - every: 30m  # note\n    {line}\n{other}---\nBe brief.")
    (schedule,) = harness.schedules
    assert schedule[key] == value
    assert schedule["every"] == "30m"
    assert [problem[:7] for problem in harness.problems if "comment" in problem] == ["line 4:"] * reported


TWO = "---\nschedules:\n" + "".join(f"  - name: {it}\n    every: 1h\n    message: Go\n      on\n" for it in "ab")


@pytest.mark.parametrize("text", [SENTENCE, "Reminder: post it", "Post it, and then rest", "In #a, #b and {c} too"])
@pytest.mark.parametrize("item", ['{name: c, cron: "0 9 * * *", message: TEXT}', "{message: TEXT, every: 1h}  # note"])
def test_a_message_in_braces_is_whole(item, text):
    harness = parse_harness(f"{TWO}  - {item.replace('TEXT', text)}\n---\nBe brief.")
    assert [each["message"] for each in harness.schedules] == ["Go on", "Go on", text]
    assert harness.problems == ()


@pytest.mark.parametrize("after", ["", "  - name: d\n"])
@pytest.mark.parametrize("item", ['message: "Hi" she said', 'message: "Hi', "{every: 1h, message: Hi"])
def test_an_unreadable_schedule_is_one_problem_with_its_line(item, after):
    harness = parse_harness(f"{TWO}  - {item}\n{after}---\nBe brief.")
    assert [problem[:8] for problem in harness.problems] == ["line 11:"]
    assert harness.unusable == ()


def test_a_flow_keeps_its_text(tmp_path):
    (path := tmp_path / "a.yaml").write_text(f'steps:\n  - agent: {SENTENCE}\n  - run: echo "issue #3"\n')
    assert [step.text for step in read_plan(path).steps] == [SENTENCE, 'echo "issue #3"']


async def test_a_flow_names_the_line_of_a_doubtful_comment_when_it_is_checked_or_started(house):
    house.write("flows/a.yaml", "inputs:\n  room: lobby #2\nsteps:\n  - wait: 1h  # note\n")
    await house.start()
    assert "line 2: in `room`, `#2`" in (await house.cli("flows", "check", "a")).stderr
    assert "line 2: in `room`, `#2`" in (await house.say("/flow a")).text


def test_a_skill_keeps_its_text(tmp_path):
    (path := tmp_path / "SKILL.md").write_text(f"---\ndescription: Posts.\nwhen_to_use: {SENTENCE}\n---\nGo.")
    assert load_skill(path).description == f"Posts. {SENTENCE}"


def test_a_skill_with_damaged_json_still_says_what_it_requires(tmp_path):
    front = 'name: tea\\_pot\ndescription: Tea.\nmetadata: {"openclaw":{"requires":{"bins":\\["pot"]}}'
    (path := tmp_path / "SKILL.md").write_text(f"---\n{front}\n---\nGo.")
    skill = load_skill(path)
    assert (skill.name, skill.needs.bins) == ("tea_pot", ("pot",))


async def test_a_hook_keeps_its_text_and_the_doctor_names_a_doubtful_comment(house):
    (folder := house.home.path / "hooks/note").mkdir(parents=True)
    (folder / "HOOK.md").write_text(f"---\ndescription: {SENTENCE}\nevents: command:new #reset\n---\n")
    (folder / "handler.sh").write_text("true")
    assert find_hooks(load_config(house.home, house.env), None)[0].description == SENTENCE
    assert any("HOOK.md, line 3" in each.message for each in (await examine(house.home, house.env)).findings)
