import hmac
import json
import re
import subprocess
import sys

from aiohttp import web

from madang.testing import eventually
from madang.testing.channels.loopback import LoopbackService
from tests.support import ROOT

EXAMPLE = ROOT / "examples/pager-channel"
SECRET = "a-secret-of-the-pager"


def signature(body):
    return hmac.digest(SECRET.encode(), body, "sha256").hex()


async def test_the_example_channel_works_once_pip_has_installed_it(house):
    site, posted = house.folder / "site", []
    offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check", "--no-cache-dir"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", site, EXAMPLE], env=house.env, check=True
    )
    house.env["PYTHONPATH"] = str(site)

    async def take(request):
        assert request.headers["X-Signature"] == signature(await request.read())
        posted.append(await request.json())
        return web.json_response({"id": f"out-{len(posted)}"}, status=503 if len(posted) == 1 else 200)

    async def write(sign=signature, **message):
        body = json.dumps({"from": "ann", **message}).encode()
        url, headers = f"{house.url}/channels/pager/default", {"X-Signature": sign(body)}
        async with service.http.post(url, data=body, headers=headers) as response:
            return response.status

    async def accepted():
        return await write(id="1", text="<<hi>>") == 200

    service = LoopbackService()
    service.app.router.add_post("/", take)
    async with service:
        keys = {"secret": SECRET, "apiRoot": service.url, "allowFrom": ["ann"], "groups": {"ops": {}}}
        house.configure(channels={"pager": keys})
        await house.spawn()
        await eventually(accepted)
        await eventually(lambda: len(posted) == 2)
        assert await write(lambda _: "wrong", id="2", text="<<forged>>") == 401
        assert await write(id="3", text="<<room>>", room="ops", mentioned=True) == 200
        await eventually(lambda: len(posted) == 3)
    row = (await house.cli("channels", "status")).stdout.splitlines()[1]
    assert re.fullmatch(r"pager +default +pager +ready +[\d-]{10} [\d:]{8}", row)
    assert posted[0] == posted[1]
    assert [(each["to"], each["text"]) for each in posted[1:]] == [("ann", "ack:hi"), ("ops", "ack:room")]
