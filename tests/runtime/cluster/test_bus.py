from madang.runtime.cluster.bus import PostgresBus
from madang.testing import eventually


async def test_a_topic_reaches_its_own_listeners_in_every_process(postgres):
    url = postgres.new_database()
    gateway = PostgresBus(url, live=True)
    worker = PostgresBus(url, live=False)
    heard = []
    for name, bus in (("gateway", gateway), ("worker", worker)):
        for topic in ("jobs", "outbox"):
            bus.on(topic, lambda news=f"{name} {topic}": heard.append(news))
        bus.listen(heard.append)
    async with gateway.running(), worker.running():
        gateway.announce("jobs")
        await eventually(lambda: len(heard) >= 2)
        worker.announce("outbox")
        await eventually(lambda: len(heard) >= 4)
    assert heard == ["gateway jobs", "worker jobs", "worker outbox", "gateway outbox"]
