from madang.core.delivery import DeliveryError, Outgoing
from madang.core.identity import Authority, Destination, Route, SessionKey
from madang.core.messages import Text
from madang.core.runs import Input
from madang.testing import eventually

ROOM = Destination("pigeon", "default", "room")
ROUTE = Route(SessionKey("main", "main"), "default")


async def test_a_failed_send_is_retried_without_being_overtaken_or_running_the_turn_again(house):
    services, tries = await house.start(), []

    async def send(delivery, save):
        tries.append(delivery.message.text)
        if len(tries) < 3:
            raise DeliveryError("502", retry_after=0.05)

    services.extensions.senders["pigeon"] = send
    for tag in "ab":
        await services.runtime.submit(Input(tag, ROUTE, (Text(f"<<{tag}>>"),), Authority.of_owner("api"), "chat", ROOM))
    await eventually(lambda: "ack:b" in tries)
    assert tries == ["ack:a", "ack:a", "ack:a", "ack:b"]
    assert len(house.model.requests) == 2


async def test_what_cannot_be_delivered_is_kept_reported_and_can_be_sent_again(house):
    services, sent = await house.start(), []
    for _ in range(2):
        await services.runtime.send("same key", ROOM, Outgoing("report"))

    async def failed():
        return [delivery for delivery in await services.store.outbox.undelivered() if delivery.state == "failed"]

    (kept,) = await eventually(failed)
    assert "Undelivered to pigeon:room (failed): No channel named" in (await house.cli("status")).stdout

    async def send(delivery, save):
        sent.append(delivery.message.text)

    services.extensions.senders["pigeon"] = send
    assert await services.store.outbox.retry(kept.id)
    assert await eventually(lambda: sent) == ["report"]


async def test_words_from_someone_else_never_join_the_owners_run(house):
    house.configure(messages={"queue": {"mode": "collect"}})
    services = await house.start()
    house.model.gate.clear()
    await house.post("first")
    await house.model.wait_for(1)
    for name, authority in (("owner", Authority.of_owner("api")), ("guest", Authority("channel", False, "room:x:y"))):
        await services.runtime.submit(Input(name, ROUTE, (Text(name),), authority))
    house.model.gate.set()
    assert (await services.runtime.result("owner")).run_id != (await services.runtime.result("guest")).run_id
