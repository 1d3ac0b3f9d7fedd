"""A payload is stored in the shape that released versions wrote, so work that they queued still runs."""

import json
from dataclasses import replace

import pytest

from madang.agent.context.budget import CompactRun
from madang.agent.dreaming import DreamRun
from madang.core.codec import decode, encode
from madang.core.identity import Authority, Route, SessionKey
from madang.core.runs import Input, RunOptions
from madang.delegation.service import RoomRun
from madang.flows.plan import FlowPlan, FlowStart, Step, WaitRun
from madang.handlers.command import CommandRun
from madang.handlers.note import NoteRun
from madang.handlers.script import ScriptRun
from madang.runtime.commands import AcknowledgeRun
from madang.skills.commands import SkillToolRun

PLAIN = Input("one", Route(SessionKey("main", "main"), "default"), (), Authority.of_owner("api"))
PLAN = {"name": "tea", "description": "", "inputs": {}, "steps": [{"id": "brew", "kind": "wait"}]}
STORED = [
    ("acknowledge", {}, AcknowledgeRun()),
    ("compact", {"focus": "names"}, CompactRun("names")),
    ("dream", {"preview": True}, DreamRun(True)),
    ("dream", {"job": "sweep-main"}, DreamRun()),
    ("skill-tool", {"skill": "s", "tool": "ls", "arguments": {"command": "."}}, SkillToolRun("ls", {"command": "."})),
    ("command", {"job": "j", "command": {"line": "date", "approved": True}}, CommandRun("date", approved=True)),
    ("script", {"script": {"source": "pass", "state_key": "job:j"}}, ScriptRun("pass", "job:j")),
    ("note", {"job": "j", "wake": None}, NoteRun()),
    ("flow", {"flow": {"plan": PLAN, "inputs": {}}}, FlowStart(FlowPlan("tea", "", {}, (Step("brew", "wait"),)), {})),
    ("flow-step", {"step": "brew", "kind": "wait", "seconds": 60}, WaitRun("wait", 60)),
    ("room", {}, RoomRun()),
    ("room", {"call": "{}", "room": "pm"}, RoomRun("{}", "pm")),
]


@pytest.mark.parametrize(("name", "data", "payload"), STORED)
def test_a_stored_input_gives_its_payload(name, data, payload):
    stored = json.loads(encode(PLAIN)) | {"options": {"backend": name}, "data": data}
    input = decode(Input, json.dumps(stored))
    assert input.is_for(type(payload))
    assert input.payload(type(payload)) == payload


@pytest.mark.parametrize("payload", [payload for _, _, payload in STORED])
def test_a_payload_survives_the_store_beside_other_data(payload):
    input = decode(Input, encode(replace(PLAIN, data={"name": "tea"}).with_payload(payload)))
    assert not input.uses_model
    assert input.payload(type(payload)) == payload
    assert input.data["name"] == "tea"


async def test_work_for_an_unknown_handler_fails_with_its_name_and_asks_no_model(house):
    runtime = (await house.start()).runtime
    await runtime.submit(replace(PLAIN, options=RunOptions(backend="telepathy")))
    outcome = (await runtime.result("one")).outcome
    assert outcome.status == "failed"
    assert "telepathy" in outcome.text
    assert not house.model.requests
