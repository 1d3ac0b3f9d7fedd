import sys


async def test_a_programs_reasoning_is_no_part_of_its_answer(house):
    cli = {"command": sys.executable, "args": ["-c", "print('<think>The dentist?</think>At three.')"]}
    house.configure(agents={"defaults": {"model": "mine/default", "cliBackends": {"mine": cli}}})
    await house.start()
    assert (await house.say("When?")).text == "At three."
