"""An answer before a call that another program makes without us."""

import json
import sys

from madang.testing.model_server import Reply

ANSWER = "The capital of Australia is Canberra."


async def test_a_cli_that_prints_several_messages(house):
    said = ["Let me check.", ANSWER, "Noted."]
    lines = [json.dumps({"type": "item.completed", "item": {"type": "agent_message", "text": text}}) for text in said]
    cli = {"command": sys.executable, "args": ["-c", f"print(*{lines}, sep='\\n')"], "output": "jsonl"}
    house.configure(agents={"defaults": {"model": "my-cli/default", "cliBackends": {"my-cli": cli}}})
    await house.start()

    assert (await house.say("What is the capital?")).text == f"{ANSWER}\n\nNoted."


async def test_a_call_that_the_program_refuses_by_itself(house, cli):
    house.model.script(Reply(ANSWER, calls=[("NoSuchTool", {})]), "NO_REPLY")
    await house.start()

    assert (await house.say("What is the capital?")).text == ANSWER
