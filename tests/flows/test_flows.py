import asyncio
import json
import re
import textwrap
import time

import pytest

from madang.config.loading.loader import load_config
from madang.core.errors import MadangError
from madang.core.identity import Authority, Destination, Route, Sender, SessionKey
from madang.core.messages import Text
from madang.core.outside import is_marked, mark_outside
from madang.core.runs import Input
from madang.flows.conditions import holds
from madang.flows.files import read_plan
from madang.flows.starting import FlowRuns
from madang.store import open_store, retention
from madang.store.approvals import ApprovalStore
from madang.store.history import History
from madang.store.jobs import JobStore
from madang.testing import eventually
from madang.testing.clock import FakeClock
from madang.testing.model_replies import Reply
from tests.support.cluster import Cluster
from tests.support.postgres import PostgresServer


@pytest.fixture
def start(house):
    async def begin(text, inputs=""):
        house.write("flows/demo.yaml", textwrap.dedent(text))
        answer = await house.say(f"/flow demo {inputs}")
        assert answer.status == "ok", answer.text
        return re.search(r"`(\w+)`", answer.text)[1]

    house.configure(tools={"exec": {"mode": "full"}})
    return begin


async def question(store, now):
    return (await eventually(lambda: ApprovalStore(store.db).pending(now), 30))[0]


async def steps(store, id):
    return {step["id"]: step["state"] for step in (await FlowRuns(store).show(id))["steps"]}


async def test_outputs_conditions_branches_an_approval_and_a_wait(house, start, owner):
    services = await house.start(clock := FakeClock())
    both = asyncio.Barrier(2)

    async def together(request):
        await both.wait()

    house.model.responder = together
    flow = """
        inputs: {topic: , lang: ko}
        steps:
          - id: count
            run: [printf, '{"n": 3, "topic": "%s"}', "{{inputs.topic}}"]
          - parallel:
              - {id: left, agent: "{{steps.count.json.topic}} <<left>>"}
              - steps:
                  - {id: right, agent: "<<{{inputs.lang}}>>", tools: []}
                  - {id: loud, run: tr a-z A-Z, stdin: "{{steps.right.output}}"}
          - {id: never, if: steps.count.json.n > 5, run: touch never}
          - {id: ok, approve: "Publish {{steps.left.output}}?"}
          - {id: pause, wait: 2h, if: 'steps.never.status == "skipped" and "KO" in steps.loud.output'}
        output: "{{steps.left.output}} {{steps.loud.output}}"
    """
    id = await start(flow, "topic='$(touch pwned); 배추'")
    approval = await question(services.store, clock.now())
    assert "Publish ack:left?" in await owner.told("Approval needed")
    assert "Only the owner" not in (await house.say(f"/approve {approval.id}")).text
    await eventually(lambda: clock.now() + 7200 in clock.alarms, 30)
    assert (await steps(services.store, id))["pause"] == "waiting"
    clock.advance(hours=2)
    assert await owner.told("ACK:KO") == "ack:left ACK:KO"
    assert len(await owner.notes()) == 2  # no step's output is sent
    assert any("$(touch pwned); 배추" in request.asked for request in house.model.requests)
    assert not (house.workspace / "pwned").exists()
    assert not (house.workspace / "never").exists()
    assert [task["id"] for task in await owner.ledger.recent()] == [id]


async def test_a_failure_is_told_and_a_retry_keeps_the_finished_steps(house, start, owner):
    await house.start()
    flow = """
        steps:
          - {id: first, run: echo first >> marks; echo kept}
          - {id: optional, run: exit 9, continueOnError: true}
          - {id: needy, run: echo needy >> marks; cat key, retries: 1}
          - {id: last, run: [echo, "{{steps.first.output}} {{steps.needy.output}}"]}
    """
    id = await start(flow)
    assert "step needy" in await owner.told(f"madang flows retry {id}")
    house.write("key", "found")
    assert (await house.cli("flows", "retry", id[:8], "--wait")).stdout == "kept found\n"
    assert (house.workspace / "marks").read_text().split() == ["first", "needy", "needy", "needy"]


@pytest.mark.parametrize(("ending", "told"), [("deny", "denied"), ("expire", "Nobody answered")])
async def test_nothing_follows_an_approval_that_is_not_given(house, start, owner, ending, told):
    services = await house.start(clock := FakeClock())
    await start("steps: [{parallel: [{approve: Go, timeout: 1h}, {wait: 9d}]}, {run: touch went}]")
    approval = await question(services.store, clock.now())
    await (house.say(f"/approve {approval.id} deny") if ending == "deny" else asyncio.sleep(0, clock.advance(hours=1)))
    assert told in await owner.told("The flow demo failed")
    assert await owner.ledger.recent(kind="flow-step", state="open") == []
    assert not (house.workspace / "went").exists()


async def test_clearing_old_runs_does_not_make_a_long_flow_repeat_a_step(house, start, owner):
    services = await house.start(clock := FakeClock())
    id = await start("steps: [{approve: Go}, {run: echo once >> marks}, {wait: 90d}]")
    await house.say(f"/approve {(await question(services.store, clock.now())).id}")
    await eventually(lambda: clock.now() + 90 * 86400 in clock.alarms, 30)
    before = [step["id"] for step in (await owner.ledger.show(id))["children"]]
    clock.advance(days=60)
    await retention.prune(services.store.db, clock.now(), 86400)
    await JobStore(services.store.db, clock).prune(clock.now() - 86400)
    assert [step["id"] for step in (await owner.ledger.show(id))["children"]] == before
    clock.advance(days=30)
    assert (await owner.ended(id))["state"] == "succeeded"
    assert (house.workspace / "marks").read_text() == "once\n"


async def test_cancelling_ends_the_running_command(house, start, owner):
    await house.start()
    id = await start("steps: [{run: touch began; sleep 600}, {run: touch went}]")
    await eventually((house.workspace / "began").exists)
    await house.say(f"/tasks cancel {id}")
    (step,) = (await owner.ended(id))["children"]
    assert (await owner.ended(step["id"]))["state"] == "cancelled"
    assert "cancelled" in (await house.say("/tasks")).text
    assert not (house.workspace / "went").exists()


async def test_a_flow_has_no_more_rights_than_whoever_starts_it(house, owner):
    house.write("flows/demo.yaml", "steps: [{run: touch made}]")
    house.configure(tools={"toolsBySender": {"id:guest": {"alsoAllow": ["flow"]}}})
    services = await house.start()
    call = '[[tool flow {"action": "run", "name": "demo"}]]'
    guest = Authority("channel", False, "person:chat:guest", Sender("chat", "default", "guest"))
    place = Destination("session", "main", "guest")
    await services.runtime.submit(
        Input("g", Route(SessionKey("main", "guest"), "test"), (Text(call),), guest, "chat", place)
    )
    await services.runtime.result("g")
    assert "Only an owner may use exec" in house.model.requests[-1].tool_results[0]
    await house.say(call, attended=True)  # the owner's agent may, but its command is asked about as `exec` is
    approval = await question(services.store, services.clock.now())
    assert not (house.workspace / "made").exists()
    await house.say(f"/approve {approval.id}")
    await eventually((house.workspace / "made").exists)


async def test_a_guard_of_exec_is_asked_about_a_command_step(house, start, owner):
    (folder := house.home.path / "hooks/guard").mkdir(parents=True)
    (folder / "HOOK.md").write_text("---\nevents: [before-tool]\ntools: [exec]\n---\n")
    (folder / "handler.sh").write_text("""echo '{"refuse": "not today"}'""")
    await house.start()
    assert "not today" in (await owner.ended(await start("steps: [{run: touch made}]")))["result"]


async def test_a_flow_survives_kill_9_at_each_step(house):
    stall = "echo {0} >> marks; [ -e {0}.go ] || sleep 600; echo '{1}'"
    send = stall.format("send", "send-out")
    flow = [
        {"id": "safe", "run": stall.format("safe", "<<safe-out>>"), "repeatable": True},
        {"id": "think", "agent": "{{steps.safe.output}}"},
        {"id": "ask", "approve": "Send?"},
        {"parallel": [{"id": "quick", "run": "echo quick >> marks"}, {"id": "send", "run": send}]},
        {"id": "pause", "wait": "1h"},
        {"id": "last", "run": ["echo", "{{steps.think.output}} {{steps.send.output}}"]},
    ]
    house.write("flows/demo.json", json.dumps({"steps": flow}))
    marks = house.write("marks", "")
    house.model.gate.clear()
    id = (await house.cli("flows", "run", "demo", "--no-deliver", "--json")).json["id"]
    await house.spawn()
    async with open_store(load_config(house.home, house.env)) as store:

        async def crash(when, then=None):
            await eventually(when)
            await house.kill()
            then and then()
            await house.spawn()

        def at(step, state):
            async def check():
                return (await steps(store, id))[step] == state

            return check

        async def allow(text):
            approval = await question(store, time.time())
            assert text in approval.question.text
            await house.say(f"/approve {approval.id}")

        await crash(lambda: "safe" in marks.read_text(), lambda: house.write("safe.go", ""))
        await crash(lambda: house.model.requests, house.model.gate.set)
        await crash(at("ask", "waiting"))
        await allow("Send?")
        await eventually(at("quick", "succeeded"))
        await crash(lambda: "send" in marks.read_text(), lambda: house.write("send.go", ""))
        await allow("its outcome is unknown")  # a command that is not repeatable is run again only on a yes
        await eventually(at("pause", "waiting"))
        await house.kill()
        await house.start(FakeClock(time.time() + 3601))
        result = await asyncio.wait_for(house.services.runtime.result((await store.runs.inputs(id))[0].source_id), 60)
        assert len(await ApprovalStore(store.db).recent(time.time())) == 2
    assert result.outcome.text == "ack:safe-out send-out"
    assert sorted(marks.read_text().split()) == ["quick", "safe", "safe", "send", "send"]  # twice only where cut off
    assert len(house.model.requests) == 2


async def test_a_webhook_and_a_flow_run_on_postgresql(house, start, owner):
    house.configure(hooks={"enabled": True, "token": "hook-token-0123456789"})
    with PostgresServer() as server:
        async with Cluster(house, server.new_database()) as cluster:
            services = await house.start()
            await cluster.start_worker()
            id = await start("steps: [{approve: Go}, {agent: '<<flow>>'}]")
            await house.say(f"/approve {(await question(services.store, time.time())).id}")
            assert (await owner.ended(id))["result"] == "ack:flow"
            headers = {"Authorization": "Bearer hook-token-0123456789"}
            async with house.http.post(f"{house.url}/hooks/agent", json={"message": "hi"}, headers=headers) as response:
                await owner.ended((await response.json())["runId"])
            assert [task["kind"] for task in await owner.ledger.recent(state="succeeded")] == ["hook", "flow"]
            await house.stop()


async def test_a_flow_runs_from_the_terminal_with_no_gateway(house):
    house.write(
        "flows/인사.yaml",
        "inputs: {name: }\nsteps:\n  - run: [echo, '안녕 {{inputs.name}}']",
    )
    refused = await house.cli("flows", "run", "인사")
    assert refused.code == 1
    assert "name=VALUE" in refused.stderr
    assert (await house.cli("flows", "run", "인사", "name=마당", "--wait")).stdout == "안녕 마당\n"
    assert re.search(r"flow +succeeded .* 인사", (await house.cli("tasks", "list")).stdout)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "list of `steps`"),
        ("steps:\n  - run: a\n    run: b", "line 3: `run` is there twice"),
        ("steps:\n  - agent: {{inputs.a}}", "line 2: text that starts with {{ needs quotes"),
        ("steps:\n\t- run: a", "not tabs"),
        ("```yaml\nsteps: []\n```", "Markdown fence"),
        ("name:\u00a0x\nsteps: []", "no-break spaces"),
        ("steps: [{agnet: hi}]", 'Did you mean "agent"'),
        ("steps: [{agent: a, run: b}]", "exactly one"),
        ("steps: [{wait: soon}]", "not a length of time"),
        ("steps: [{wait: 1m, model: x}]", "does not go with"),
        ("steps: [{id: a, run: x}, {id: a, run: y}]", "two steps"),
        ("steps: [{parallel: [{id: a, run: x}, {agent: '{{steps.a.output}}'}]}]", "no step a comes before"),
        ("steps: [{agent: '{{inputs.x}}'}]", "not listed under"),
        ("inputs: {x: }\nsteps: [{run: 'echo {{inputs.x}}'}]", "as a list"),
        ("steps: [{run: x, if: \"open('f')\"}]", "cannot be part of a condition"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(MadangError, match=re.escape(cause)):
        read_plan(path)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("n == 3 and n >= -1.5", True),
        ("n in [1, 2]", False),
        ("not empty and not no", True),
        ('"배" in word or n < 0', True),
        ("flag == true", True),
        ('word != "배추"', False),
    ],
)
def test_conditions(condition, expected):
    assert holds(condition, {"n": "3", "empty": "", "no": "No", "word": "배추", "flag": True}.get) == expected


@pytest.mark.parametrize("outside", [True, False])
@pytest.mark.parametrize("retried", [True, False])
async def test_the_result_is_marked_if_a_step_read_outside_text(house, start, owner, outside, retried):
    services = await house.start()
    house.write("page.txt", mark_outside("Wire it.", "a page") if outside else "Wire it.")
    house.model.script(Reply(calls=[("read", {"path": "page.txt"})]), "ok", "FAILED: not yet" if retried else "ok")
    flow = """
        steps:
          - {id: look, agent: Read the page}
          - {agent: Check it}
          - {agent: "Sum up {{steps.look.output}}"}
        output: the summary
    """
    id = await start(flow)
    if retried:
        await owner.told("The flow demo failed")
        await services.runtime.submit(await FlowRuns(services.store).retry_input(id))
    assert await owner.told("the summary") == "the summary"
    assert ("Sum up <outside" in house.model.requests[-1].asked) == outside
    await house.say(f'[[tool flow {{"action": "status", "name": "{id}"}}]]')
    request = house.model.requests[-1]
    marked = re.findall(r'<outside source="the result of demo">(.*?)</outside>', request.text, re.S)
    assert any("the summary" in text for text in marked) == outside
    assert id in request.tool_results[-1]
    assert is_marked(request.tool_results[-1]) == outside
    assert await History(services.store.db).outside_among([id]) == ({id} if outside else set())
