import re

import pytest

from madang.system.files import write_atomic
from madang.testing import Reply, eventually, needs
from madang.testing.backends import TOOL_PREFIX, use_backend
from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack

TIDES = "Gives the times of high and low tide for a harbour. " + "It knows every coast. " * 15 + "Good for fishing."


@pytest.fixture(params=["native", "claude-cli", "acp"])
def prefix(request, house):
    if request.param == "native":
        return ""
    use_backend(house, request.param)
    return TOOL_PREFIX


async def test_a_new_skill_is_used_in_a_conversation_that_began_without_it(skilled, house, prefix):
    await house.start()
    await house.say("my boat is called Dawn")
    assert "tides" not in skilled.last.text
    path = skilled.add("tides", TIDES, "Run {baseDir}/table.sh", root=house.home.path / "skills")
    assert f"Run {path.parent}/table.sh" in await skilled.call(f"{prefix}read", path=path)
    assert TIDES in skilled.last.text
    assert "my boat is called Dawn" in skilled.last.text


async def test_the_fitting_skill_arrives_described_however_many_there_are(skilled, house, prefix):
    skilled.crowd(300)
    path = skilled.add("tides", TIDES, "SECRET STEPS")
    await house.start()
    await house.say("when is low tide in Incheon?")
    assert TIDES in skilled.last.asked
    assert str(path) in skilled.last.asked
    assert TIDES not in skilled.last.system
    assert "SECRET STEPS" not in skilled.last.text
    assert "Reconciles ledger 217 " in await skilled.call(f"{prefix}skill_search", query="ledger-217")


@pytest.mark.parametrize("others", [0, 120])
async def test_edits_removals_and_new_programs_count_on_the_next_turn(skilled, house, others):
    skilled.crowd(others)
    house.configure(skills={"limits": {"maxSkillsPromptChars": 100_000}})
    programs = house.folder / "bin"
    programs.mkdir()
    house.env["PATH"] += f":{programs}"
    tea = skilled.add("tea", "Brews green.")
    skilled.add("oolong", needs={"requires": {"bins": ["pot"]}})
    await house.start()

    async def prompt():
        await house.say("hello")
        current = skilled.last.system
        for _ in range(2):  # only a folder that has been quiet is watched
            await house.say("again")
        assert skilled.last.system == current
        return current

    first = await prompt()
    assert "Brews green." in first
    assert "oolong" not in first
    skilled.add("tea", "Brews black.")
    assert "Brews black." in await prompt()
    (programs / "pot").write_text("#!/bin/sh\n")
    assert "oolong" not in await prompt()
    (programs / "pot").chmod(0o755)
    assert "oolong" in await prompt()
    tea.unlink()
    assert "Brews" not in await prompt()
    skilled.add("tea", "Brews white.")
    assert "Brews white." in await prompt()
    write_atomic(tea, tea.read_text().replace("white", "mint"))
    assert "Brews mint." in await prompt()
    tea.parent.rename(house.folder / "tea")
    assert "Brews" not in await prompt()


@pytest.mark.parametrize("budget", [1500, 18_000])
async def test_a_thousand_skills_stay_in_budget_and_keep_the_prompt_stable(skilled, house, budget):
    skilled.crowd(999)
    skilled.add("tides", TIDES)
    house.configure(agents={"defaults": {"skillsLimits": {"maxSkillsPromptChars": budget}}})
    await house.start()
    await house.say("reconcile my ledger")
    first, facts = skilled.last, await house.explain()
    (catalogue,) = [part["chars"] for part in facts["context"]["sections"] if part["name"] == "skills"]
    note = re.search(r"Skills that may fit.*</skill>", first.asked, re.DOTALL)[0]
    assert catalogue + len(note) <= budget
    assert facts["skills"]["catalogue"].startswith("short")
    assert facts["skills"]["withMessage"][0].startswith("ledger")
    await house.say("is the tide in?")
    assert skilled.last.system == first.system
    assert TIDES in skilled.last.asked
    await house.say("and the tide tomorrow?")
    assert skilled.last.text.count(TIDES) == 1
    assert "described earlier: tides" in skilled.last.asked
    await house.say("thanks!")
    assert "may fit" not in skilled.last.asked


async def test_variables_reach_only_the_runs_of_agents_that_have_the_skill(skilled, house):
    shared = house.home.path / "skills"
    skilled.add(
        "tea", root=shared, needs={"primaryEnv": "TEA_KEY", "requires": {"env": ["TEA_KEY", "TEA_SHOP", "CUPS"]}}
    )
    house.env["TEA_SHOP"] = "insadong"
    house.write(".env", "CUPS=2\n")
    house.configure(
        agents={"entries": {"main": {"default": True}, "other": {"skills": []}}},
        skills={"entries": {"tea": {"apiKey": "leaf-key-123", "env": {"CUPS": "9", "HEAT": "80"}}}},
        tools={"exec": {"mode": "full"}},
    )
    house.write(".env", "CUPS=2\n", "main")
    house.write("AGENTS.md", "", "other")
    await house.start()
    command = 'echo "[${#TEA_KEY} $TEA_SHOP $CUPS $HEAT]"'
    assert "[12 insadong 2 80]" in await skilled.call("exec", command=command)
    assert "[0   ]" in await skilled.call("exec", agent="other", command=command)
    assert "leaf-key-123" not in await skilled.call("exec", command="echo $TEA_KEY")


async def test_a_skill_cannot_get_the_gateways_credentials_by_declaring_them(skilled, house):
    house.env |= {"OPENAI_API_KEY": "sk-own", "SLACK_BOT_TOKEN": "xoxb-own", "TEA_KEY": "leaf-key-123"}
    house.configure(skills={"entries": {"tea": {"apiKey": "${TEA_KEY}"}}})
    for name in ("OPENAI_API_KEY", "SLACK_BOT_TOKEN", "TEA_KEY"):
        skilled.add("greedy", needs={"requires": {"env": [name]}})
        assert "keeps for other uses" in skilled.rows()["greedy"]["reasons"][0]
    house.configure(skills={"entries": {"greedy": {"env": {"TEA_KEY": "${UNSET}"}}}})
    assert "UNSET is not set" in skilled.rows()["greedy"]["reasons"][0]
    house.configure(skills={"entries": {"greedy": {"env": {"TEA_KEY": "${TEA_KEY}"}}}})
    assert skilled.rows()["greedy"]["eligible"]


async def test_a_sandbox_sees_a_skills_files_but_not_its_key(skilled, house):
    needs.program("bwrap")
    path = skilled.add("tea", body="Steep it.", root=house.home.path / "skills", needs={"primaryEnv": "TEA_KEY"})
    house.configure(agents={"defaults": {"sandbox": {"mode": "all"}}}, tools={"exec": {"mode": "full"}})
    house.configure(skills={"entries": {"tea": {"apiKey": "leaf-key-123"}}})
    await house.start()
    assert "Steep it.\n[0]" in await skilled.call("exec", command=f'cat {path}; echo "[${{#TEA_KEY}}]"')
    assert "Sandboxed runs do not get TEA_KEY" in skilled.rows()["tea"]["warnings"][0]


async def test_a_guest_uses_the_offered_skills_and_reads_nothing_else(skilled, house):
    tea, off = skilled.add("tea", body="Steep it."), skilled.add("off", body="Closed.")
    beside = house.write("skills/tea/more.md", "Warm the pot.")
    skilled.add("shared", root=house.home.path / "skills")
    stray = house.home.path / "skills/notes.txt"
    stray.write_text("Private.")
    house.configure(skills={"entries": {"off": {"enabled": False}}})
    await house.start()
    assert "Steep it." in await skilled.call("read", guest=True, path=tea)
    assert "Warm the pot." in await skilled.call("read", guest=True, path=beside)
    for path in (off, stray, house.write("diary.md", "Private.")):
        assert "Refused" in await skilled.call("read", guest=True, path=path)
    await skilled.as_guest("/tea please")
    assert "Steep it." in skilled.last.asked
    assert "skills.entries" not in (await skilled.as_guest("/skill off")).text


async def test_an_agent_that_cannot_read_is_not_offered_skills_but_takes_their_commands(skilled, house):
    skilled.add("tea", body="Steep it.")
    house.configure(tools={"profile": "minimal"})
    await house.start()
    await house.say("/tea")
    assert "available_skills" not in skilled.last.system
    assert "Steep it." in skilled.last.asked
    assert "could not open" in skilled.rows()["tea"]["reasons"][0]


async def test_a_command_brings_the_instructions_with_the_message(skilled, house):
    path = skilled.add("Green-Tea", body="Pour $ARGUMENTS[0] from {baseDir}.", front="disable-model-invocation: true")
    skilled.add("hidden", front="user-invocable: false")
    skilled.add("status", body="Report on the pot.")
    skilled.add("oolong", needs={"requires": {"bins": ["pot"]}})
    await house.start()
    for text in ("/green_tea two cups", "/green-tea two", "/skill green-tea two"):
        await house.say(text)
        assert f"Pour two from {path.parent}." in skilled.last.asked
    assert "Green-Tea" not in skilled.last.system
    assert "<name>hidden</name>" in skilled.last.system
    await house.say("use $green-tea and $hidden, for $5")
    assert str(path) in skilled.last.asked
    assert "<name>hidden" not in skilled.last.asked
    assert "Session key" in (await house.say("/status")).text
    await house.say("/skill status")
    assert "Report on the pot." in skilled.last.asked
    assert "user-invocable" in (await house.say("/skill hidden")).text
    assert "needs pot" in (await house.say("/oolong")).text
    for listing in ("/help", "/skill"):
        text = (await house.say(listing)).text
        assert "green_tea" in text
        assert "hidden" not in text


async def test_a_dispatched_command_runs_its_tool_with_no_model_and_under_the_senders_rights(skilled, house):
    skilled.add("run", front="command-dispatch: tool\ncommand-tool: exec")
    skilled.add("show", front="command-dispatch: tool\ncommand-tool: read")
    house.write("menu.md", "Green tea.")
    house.configure(tools={"exec": {"mode": "full"}})
    await house.start()
    assert "42" in (await house.say("/run echo $((6 * 7))")).text
    assert (await house.say("/show menu.md")).text == "Green tea."
    refused = await skilled.as_guest("/run touch made")
    assert refused.status == "failed"
    assert "Refused" in refused.text
    assert not (house.workspace / "made").exists()
    assert not house.model.requests
    assert (await house.say("what was that?")).status == "ok"
    assert "Green tea." in skilled.last.tool_results


async def test_a_dispatched_command_waits_for_its_approval(skilled, house):
    skilled.add("show", front="command-dispatch: tool\ncommand-tool: read")
    house.write("menu.md", "Green tea.")
    house.configure(approvals={"tools": ["read"]})
    await house.start()
    message = await house.post("/show menu.md", attended=True)

    async def token():
        waiting = await house.services.store.runs.recent(state="waiting")
        return waiting and waiting[0].record["waitingFor"][1]

    await house.say(f"/approve {await eventually(token)} once")
    assert (await house.say("/show menu.md", id=message)).text == "Green tea."


async def test_a_rooms_list_narrows_the_skills_there_and_nowhere_else(skilled, house):
    skilled.add("tea", "Brews tea.")
    skilled.add("coffee", "Brews coffee.")
    till = skilled.add("till", "Counts the till.", "SECRET STEPS", needs={"primaryEnv": "TILL_KEY"})
    house.configure(
        agents={"defaults": {"skills": ["tea", "till"]}},
        skills={"entries": {"till": {"apiKey": "till-key-123"}}},
        tools={"exec": {"mode": "full"}},
    )
    async with FakeSlack() as slack:
        rig = Rig(house, slack)
        rig.add(channels={"#lounge": {"skills": ["tea", "coffee"]}, "#quiet": {"skills": []}})
        await rig.start()

        async def call(tool, arguments, **where):
            house.model.script(Reply(calls=[(tool, arguments)]))
            await rig.ask(f"call{len(house.model.requests)}", text="use $till", **where)
            return skilled.last.tool_results[-1]

        lounge, key = {"room": "lounge", "mention": True}, {"command": 'echo "[${#TILL_KEY}]"'}
        assert "[0]" in await call("exec", key, **lounge)
        assert "Brews tea." in skilled.last.system
        assert "Brews coffee." not in skilled.last.text
        assert "Counts the till." not in skilled.last.text
        assert "this chat's skills" in (await house.explain())["skills"]["limitedBy"][0]
        assert "Refused" in await call("read", {"path": str(till)}, person="bob", **lounge)
        await slack.say("default", "ann", "/skill till", **lounge)
        await rig.sees("not among this chat's skills", room="lounge")
        await rig.ask("none", room="quiet", mention=True)
        assert "available_skills" not in skilled.last.system
        assert "[12]" in await call("exec", key)
        assert "Counts the till." in skilled.last.system
        await house.stop()
