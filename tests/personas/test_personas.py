import pytest

from madang.config.loading.loader import load_config
from madang.personas.agent_access import may_message
from madang.personas.checks import check_personas
from madang.personas.documents import parse_harness
from madang.testing import eventually

HARNESS = """---
doesNot: [일정 관리]
redirect: 매니저에게 넘길게요.
handoff: pm
schedules:
  - name: briefing
    cron: "{}"
    tz: Asia/Seoul
    message: <<morning>>
---
차분하게 말한다.
"""


def findings(house):
    return [(each.severity, each.message) for each in check_personas(load_config(house.home, house.env))]


async def test_edited_documents_are_in_force_on_the_next_turn(house, crew):
    crew.document("main", "definition", "---\nname: x\ntools: Read, Write\n---\nI keep bees.")
    path = crew.document("main", "harness", HARNESS.format("0 9 * * *"))
    await house.start()
    assert "definition of main" in await crew.result_of(crew.call("exec", command="true"))
    first = house.model.requests[0]
    assert all(words in first.system for words in ("I keep bees.", "차분하게", "일정 관리", "매니저에게 넘길게요."))
    assert "exec" not in first.tools
    assert "Only the owner edits" in await crew.result_of(crew.call("write", path=str(path), content="x"))
    path.write_bytes("반말로 한다.".encode("cp949"))
    await house.say("again")
    assert "반말로 한다." in house.model.requests[-1].system
    path.unlink()
    assert "The harness of main cannot be read" in (await house.say("again")).text


async def test_schedules_follow_the_file_and_report_in_the_personas_chat(house, crew):
    path = crew.document("main", "harness", HARNESS.format("30 8 * * *"))
    await house.start()
    jobs = house.app.jobs

    async def timings():
        return [(job.spec.name, job.spec.schedule.expr) for job in await jobs.all()]

    async def become(wanted):
        async def same():
            return await timings() == wanted

        await eventually(same, pause=0.2)

    await become([("briefing", "30 8 * * *")])
    await jobs.run("briefing")
    await crew.asked("<<morning>>")
    await crew.quiet()
    await house.say("what did you say?")
    assert "ack:morning" in house.model.requests[-1].text
    path.write_text(HARNESS.format("0 7 * * *"))
    await become([("briefing", "0 7 * * *")])
    path.write_text(HARNESS.format("61 7 * * *"))
    assert (
        "briefing in the harness of main was refused" in (await eventually(house.app.health["harnesses"]))[0]["message"]
    )
    path.write_text(HARNESS.format("0 6 * * *").replace("message:", "mesage:"))

    async def refused_for_its_payload():
        return "payload" in (await house.app.health["harnesses"]())[0]["fix"]

    await eventually(refused_for_its_payload, pause=0.2)
    assert await timings() == [("briefing", "0 7 * * *")]
    house.configure(agents={"entries": {"main": {"harness": None}}})
    await become([])


def test_a_definition_without_a_harness_is_named(house, crew):
    crew.document("pm", "definition", "I plan.")
    assert "pm has a definition but no harness" in findings(house)[0][1]
    path = crew.document("pm", "harness", "Be brief.")
    assert findings(house) == []
    path.unlink()
    assert [severity for severity, _ in findings(house)] == ["error"]


def test_front_matter_pasted_from_a_web_page_is_read(house, crew):
    crew.document("main", "harness", HARNESS.format("0 9 * * *").replace(" ", "\u00a0"))
    assert findings(house) == []


@pytest.mark.parametrize(
    ("front", "words"),
    [
        ("handoff: mian", 'no such agent. Did you mean "main"'),
        ("handof: main", "no key `handof`"),
        ("schedules:\n  - cron: '0 9 * * *'", "needs a `message`"),
        ("schedules: daily", "needs a `message`"),
    ],
)
def test_mistakes_in_a_harness_are_named(house, crew, front, words):
    crew.document("pm", "harness", f"---\n{front}\n---\nBe brief.")
    assert any(words in message for _, message in findings(house)), findings(house)


async def test_one_command_adds_a_persona_and_leaves_the_first_as_it_was(house):
    added = await house.cli("agents", "add", "pm", "--handoff", "main", "--bind", "tmux:work", "--bind", "slack:pm")
    assert added.code == 0, added.stderr
    taken = await house.cli("agents", "bind", "main", "slack:pm")
    assert (taken.code, 'bound to "pm"' in taken.stderr) == (1, True)
    main, pm = (await house.cli("agents", "list", "--json")).json
    assert (main["default"], main["workspace"]) == (True, str(house.workspace))
    assert (pm["accounts"], pm["room"]["session"], pm["mayMessage"]) == (["slack:pm"], "work", ["main"])
    assert (pm["backend"], pm["problems"]) == ("native", [])
    assert (await house.cli("agents", "remove", "pm")).code == 0
    config = load_config(house.home, house.env)
    assert (config.agent_ids, config.bindings) == (("main",), ())


@pytest.mark.parametrize(
    ("text", "granted", "suggested"),
    [
        ("Deadlines are for the PM.", [], "pm"),
        ("일정은 pm에게, 글은 별이 맡는다.", [], "pm, writer"),
        ("Ask the manager, or `main`.", [], "main, pm"),
        ("Your main job: a note at 9 pm in pm/notes or pm.md, with npm. 별도 보관. <!-- pm -->", [], None),
        ("---\nredirect: The manager will see to it.\n---\n", [], "pm"),
        ("Hand work to pm only over my dead body.", [], "pm"),
        ("---\nhandoff: main\n---\nHand plans to pm.", ["main"], None),
        ("---\nhandoff: [pm, writer]\n---\nNever tell pm.", ["pm", "writer"], None),
        ("---\nhandoff: []\n---\nHand plans to pm.", [], None),
    ],
)
def test_only_the_handoff_key_grants_and_the_doctor_suggests_it(house, crew, text, granted, suggested):
    house.configure(agents={"entries": {"writer": {"name": "별"}, "desk": {}}})
    crew.document("desk", "harness", text)
    config = load_config(house.home, house.env)
    assert may_message(config, "desk", parse_harness(text)) == granted
    fixes = [each.fix for each in check_personas(config) if each.id == "persona.handoff"]
    assert [fix.split("`")[1] for fix in fixes] == ([f"handoff: [{suggested}]"] if suggested else [])


def test_a_limit_under_the_wrong_key_is_named(house, crew):
    crew.document("pm", "definition", "---\nallowed-tools: Read\n---\nI plan.")
    assert any("`allowed-tools` limits nothing" in message for _, message in findings(house))


async def test_a_name_in_the_text_lets_no_handoff_through_until_the_key_is_written(house, crew):
    path = crew.document("main", "harness", "Hand plans to pm.")
    await house.start()
    send = crew.call("sessions_send", agentId="pm", message="plan it")
    assert "main may not message pm" in await crew.result_of(send)
    assert "persona.handoff" in (await house.cli("doctor", "--json")).stdout
    path.write_text("---\nhandoff: [pm]\n---\nHand plans to pm.")
    assert "may not message" not in await crew.result_of(send)
    assert "persona.handoff" not in (await house.cli("doctor", "--json")).stdout


async def test_a_slip_in_the_yaml_of_schedules_leaves_their_jobs(house, crew):
    path = crew.document("main", "harness", HARNESS.format("30 8 * * *"))
    await house.start()
    jobs = house.app.jobs
    await eventually(jobs.all)
    path.write_text(HARNESS.format("30 8 * * *").replace("<<morning>>", '"Say" good morning'))
    await eventually(house.app.health["harnesses"], pause=0.2)
    assert [job.spec.name for job in await jobs.all()] == ["briefing"]


@pytest.mark.parametrize(
    "front", ["disallowedTools: [Bash, Write", f"description: {'x' * 40_000}\ntools: Read"], ids=["invalid", "too long"]
)
async def test_a_limit_that_cannot_be_read_as_written_still_holds(house, crew, front):
    crew.document("main", "definition", f"---\n{front}\n---\nI keep bees.")
    await house.start()
    await house.say("hello")
    assert "exec" not in house.model.requests[-1].tools
