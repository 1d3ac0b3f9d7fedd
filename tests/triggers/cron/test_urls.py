"""Delivery by webhook and by Apprise, to a server on loopback."""

import asyncio
import json

import pytest

from madang.core.errors import MadangError
from madang.delivery import notifications
from madang.system.network import NetworkPolicy
from madang.testing import eventually

PASSWORD = "hunter2-very-secret"


async def test_a_webhook_gets_the_result_only_where_it_is_allowed(timed, receiver):
    await timed.start()
    delivery = {"mode": "webhook", "to": f"http://{receiver.address}/results"}
    with pytest.raises(MadangError, match="allowedHostnames"):
        await timed.add({"message": "<<a>>"}, delivery=delivery)
    timed.house.configure(cron={"webhookToken": PASSWORD, "webhookSsrfPolicy": {"allowedHostnames": ["127.0.0.1"]}})
    await timed.tick()
    job = await timed.add({"message": "<<a>>"}, delivery=delivery)
    await timed.after(hours=1)
    await timed.last(job.id, deliveryStatus="delivered")
    timed.house.configure(cron={"webhookSsrfPolicy": None})
    await timed.after(hours=1)
    assert "private address" in (await timed.last(job.id, deliveryStatus="not-delivered"))["deliveryError"]
    ((path, headers, body),) = receiver.posts
    assert (path, headers["Authorization"]) == ("/results", f"Bearer {PASSWORD}")
    assert (body["text"], body["jobId"]) == ("ack:a", job.id)


async def test_a_job_a_heartbeat_and_an_alert_reach_an_apprise_url_that_is_never_shown(timed, receiver, caplog):
    url = f"json://me:{PASSWORD}@{receiver.address}"
    beat = {"target": "apprise", "to": f"{url}/beat", "every": "2h", "private": True}
    timed.house.configure(agents={"defaults": {"heartbeat": beat}}, cron={"failureAlert": {"to": f"{url}/alert"}})
    timed.house.write("HEARTBEAT.md", "- <<beat>>")
    timed.house.write("MEMORY.md", "The door code is 48213706.")
    await timed.start()
    job = await timed.add({"message": "x"}, {"at": "1h"}, delivery={"to": f"{url}/job"}, deleteAfterRun=False)
    await timed.add({"command": "exit 9"}, {"at": "1h"})
    await timed.restart(timed.clock.now())
    timed.model.script(f"비 와요 {PASSWORD}")
    await timed.after(hours=1)
    await timed.after(hours=1)
    await eventually(lambda: len(receiver.posts) == 3)
    got = {path: body["message"] for path, _, body in receiver.posts}
    assert got["/job"] == "비 와요 [masked]"
    assert got["/beat"] == "ack:beat"
    assert "failed" in got["/alert"]
    assert all(headers["Authorization"].startswith("Basic ") for _, headers, _ in receiver.posts)
    assert ["48213706" in request.system for request in timed.model.requests] == [False, True]
    run = await timed.last(job.id, deliveryStatus="delivered")
    shown = [(await timed.jobs.get(job.id)).to_json(), run, await timed.house.explain(run["runId"])]
    assert PASSWORD not in json.dumps(shown) + caplog.text + timed.model.requests[0].text


async def test_a_spending_alert_reaches_an_apprise_url(timed, receiver):
    timed.house.configure(budget={"dailyTokens": 1}, cron={"failureAlert": {"to": f"json://{receiver.address}/alert"}})
    await timed.start()
    assert (await timed.house.say("hello")).error_kind == "budget"
    await eventually(lambda: any("budget.dailyTokens" in body["message"] for _, _, body in receiver.posts))


async def test_a_bad_apprise_url_or_a_missing_extra_is_refused(timed, monkeypatch):
    await timed.start()
    with pytest.raises(MadangError, match="cannot use this nosuch://") as refusal:
        await timed.add({"text": "x"}, delivery={"to": f"nosuch://{PASSWORD}"})
    assert PASSWORD not in str(refusal.value)
    monkeypatch.setattr(notifications, "find_spec", lambda _: None)
    with pytest.raises(MadangError, match=r"pip install"):
        await timed.add({"text": "x"}, delivery={"to": "json://127.0.0.1"})


async def test_a_webhook_and_apprise_go_through_the_proxy_and_name_its_refusal(timed, receiver, proxy):
    await timed.start()
    address = receiver.address.replace("127.0.0.1", "secure.test")
    for delivery in ({"mode": "webhook", "to": f"https://{address}/hook"}, {"to": f"jsons://{address}/apprise"}):
        await timed.add({"message": "<<a>>"}, delivery=delivery)
    await timed.after(hours=1)
    await eventually(lambda: {path for path, _, _ in receiver.posts} == {"/hook", "/apprise"})
    for address_of_proxy, words in ((proxy.url, "is not trusted"), (proxy.address, "wants a valid login")):
        policy = NetworkPolicy({"HTTPS_PROXY": address_of_proxy})
        assert words in await asyncio.to_thread(notifications._notify_through, policy, f"jsons://{address}", "x", False)
