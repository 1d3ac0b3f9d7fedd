import subprocess
import sys

import pytest

from madang.config.loading.loader import load_config
from madang.core.errors import StorageError
from madang.store import open_store
from tests.support.cluster import Cluster


async def test_a_conversation_and_its_queue_go_on_after_the_move(house, postgres):
    url = postgres.new_database()
    await house.start()
    first = await house.say("마당 100% \0 <<a>>")
    house.model.gate.clear()
    waiting = await house.post("<<b>>")
    await house.model.wait_for(2)
    busy = await house.cli("storage", "migrate", "--to", url)
    assert busy.code == 1
    assert "already running" in busy.stderr
    await house.stop()
    house.model.gate.set()

    async with Cluster(house, url) as cluster:
        assert any("storage migrate" in problem for problem in (await cluster.status())["problems"])
        moved = (await house.cli("storage", "migrate", "--json")).json
        assert (moved["tables"]["inbox"], moved["tables"]["entries"]) == (2, 3)
        assert not any("storage migrate" in problem for problem in (await cluster.status())["problems"])
        await house.start()
        await cluster.start_worker()
        assert (await house.say("x", id=waiting)).text == "ack:b"
        assert (await house.say("<<c>>")).text == "ack:c"
        assert "마당 100%" in house.model.requests[-1].text
        assert "ack:a" in house.model.requests[-1].text
        assert (await house.explain(first.run_id))["runId"] == first.run_id

    again = await house.cli("storage", "migrate")
    assert again.code == 1
    assert "--replace" in again.stderr


@pytest.mark.parametrize("url", ["mysql://x:hunter2@h/x", "postgresql://x:hunter2@[/x", "wrong database"])
async def test_a_bad_url_is_named_without_its_password(house, postgres, url):
    if url == "wrong database":
        url = postgres.new_database().replace("madang@", "madang:hunter2@") + "_missing"
    house.configure(storage={"url": url})
    with pytest.raises(StorageError, match=r"storage\.url") as refusal:
        async with open_store(load_config(house.home, house.env)):
            pass
    assert "hunter2" not in str(refusal.value)


async def test_sqlite_needs_no_worker_and_loads_nothing_of_the_cluster(house):
    refused = await house.cli("worker")
    assert refused.code == 1
    assert "storage.url" in refused.stderr
    command = [sys.executable, "-X", "importtime", "-m", "madang", "status"]
    loaded = subprocess.run(command, env=house.env, capture_output=True, text=True, check=True).stderr
    assert "madang.store.sqlite" in loaded
    assert "psycopg" not in loaded
    assert "procrastinate" not in loaded
