"""A turn that ends before the model is asked still leaves its messages in the conversation."""

import asyncio


async def test_messages_that_an_interrupt_overtook_while_the_turn_was_being_prepared_are_read(house):
    house.configure(messages={"queue": {"mode": "collect"}})
    services, preparing = await house.start(), asyncio.Event()

    async def slow_once(run):
        if not preparing.is_set():
            preparing.set()
            await asyncio.Future()
        return []

    house.model.gate.clear()
    await house.post("<<a>>")
    await house.model.wait_for(1)
    for text in ("buy milk", "and eggs"):
        await house.post(text)
    services.extensions.sections.append(slow_once)
    house.model.gate.set()
    await preparing.wait()
    house.configure(messages={"queue": {"mode": "interrupt"}})

    assert (await house.say("and bread")).status == "ok"
    asked = house.model.requests[-1].text
    assert 0 < asked.find("buy milk") < asked.find("and eggs") < asked.find("and bread")


async def test_messages_that_waited_together_outlast_a_persona_file_that_cannot_be_read(house):
    house.configure(messages={"queue": {"mode": "collect"}})
    await house.start()
    house.model.gate.clear()
    await house.post("<<a>>")
    await house.model.wait_for(1)
    ids = [await house.post(text) for text in ("buy milk", "and eggs")]
    (soul := house.workspace / "SOUL.md").symlink_to("nowhere")
    house.model.gate.set()
    assert "SOUL.md" in (await house.say("and eggs", id=ids[1])).text

    soul.unlink()
    await house.say("try again")
    asked = house.model.requests[-1].text
    assert (asked.count("buy milk"), asked.count("and eggs")) == (1, 1)
