"""History that an input brings along is not the work of its run."""

from madang.testing import eventually
from madang.testing.model_server import Reply


async def test_two_hundred_earlier_exchanges_by_the_api_are_answered(house):
    await house.start()
    earlier = [{"role": role, "content": f"{role} {n}"} for n in range(200) for role in ("user", "assistant")]
    body = {"model": "madang", "messages": [*earlier, {"role": "user", "content": "<<last>>"}]}

    async with house.http.post(f"{house.url}/v1/chat/completions", json=body) as response:
        answer = await response.json()

    assert answer["choices"][0]["message"]["content"] == "ack:last"


async def test_a_fork_gets_all_of_its_own_steps(house):
    house.configure(tools={"loopDetection": {"maxSteps": 3}})
    await house.start()
    for number in range(3):
        await house.say(f"<<{number}>>")
    house.model.script(Reply(calls=[("sessions_spawn", {"task": "<<forked>>", "context": "fork"})]))

    await house.say("Pass it on")

    report = await eventually(lambda: [it.asked for it in house.model.requests if "[Sub-agent" in it.asked])
    assert "finished]\nack:forked" in report[0]


async def test_a_compaction_does_not_renew_a_turns_steps(house):
    def endless(request):
        if not request.tools:
            return "It is still reading."
        steps.append(request)
        return Reply(calls=[("read", {"path": "long.txt", "offset": len(steps)})]) if len(steps) < 30 else "At last."

    steps = []
    small = house.model.provider() | {"models": [{"id": "model", "contextWindow": 8000}]}
    house.configure(tools={"loopDetection": {"maxSteps": 12}}, models={"providers": {"fake": small}})
    house.write("long.txt", "A line of the file.\n" * 190)
    house.model.responder = endless
    await house.start()

    answer = await house.say("Read on")

    assert len(house.model.requests) > len(steps)  # so there was a summary
    assert (answer.error_kind, len(steps)) == ("loop", 12)
