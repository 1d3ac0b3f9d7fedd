import json
import re
from pathlib import Path

import pytest
from aiohttp import web

from madang.core.identity import Authority
from madang.extras import how_to_install
from madang.testing import needs

FORM = """<!doctype html><meta charset=utf-8><title>Booking</title><form method=post action=/book>
<label>Name <input name=name></label> <label>Room <select name=room><option>Small<option>Large</select></label>
<label><input type=checkbox name=tea> Tea</label> <button>Book</button></form>
<button onclick="if (confirm('Sure?')) this.textContent = 'Cancelled'">Cancel</button>"""


def ref(snapshot, name):
    return re.search(rf'(?:textbox|combobox|checkbox|button|link) "{name}"[^\n]*?\[ref=(\w+)\]', snapshot)[1]


@pytest.fixture
async def site(house, sites, resolver):
    site = await sites()
    house.configure(browser={"ssrfPolicy": {"allowedHostnames": [f"open.test:{site.port}"]}, "actionTimeoutMs": 80_000})
    await house.start()
    house.app.network.resolver = resolver
    return site


@pytest.fixture
def chromium():
    needs.module("playwright")
    needs.program("chromium")


async def test_a_form_is_filled_and_sent_in_real_chromium(chromium, house, site, call):
    booked = []

    async def book(request):
        booked.append(dict(await request.post()))
        return web.Response(text="<h1>Thank you</h1>", content_type="text/html", headers={"Set-Cookie": "guest=7"})

    site.pages |= {"/": FORM, "/book": book, "/me": lambda r: web.Response(text=f"guest {r.cookies.get('guest')}")}
    page = await call("browser", action="open", targetUrl=site.url("/", "open.test"))
    assert page.startswith("<outside")
    assert "no element" in await call("browser", action="click", ref="e999")
    assert "dismissed" in await call("browser", action="click", ref=ref(page, "Cancel"))
    accepted = {"kind": "click", "ref": ref(page, "Cancel"), "acceptDialog": True}
    assert "Cancelled" in await call("browser", action="act", request=accepted)
    await call("browser", action="type", ref=ref(page, "Name"), text="김마당")
    fields = [{"ref": ref(page, "Room"), "value": "Large"}, {"ref": ref(page, "Tea"), "value": True}]
    await call("browser", action="act", request={"kind": "fill", "fields": fields})
    assert "Thank you" in await call("browser", action="click", ref=ref(page, "Book"))
    assert booked == [{"name": "김마당", "room": "Large", "tea": "on"}]

    shot = await call("browser", action="screenshot", fullPage=True)
    assert Path(re.search(r"Saved as (\S+)", shot)[1]).read_bytes().startswith(b"\xff\xd8")
    assert "data:image/jpeg" in json.dumps(house.model.requests[-1].body)
    assert "No page is open" in await call("browser", session="other", action="snapshot")
    await call("browser", action="stop")
    assert "guest 7" in await call("browser", action="open", url=site.url("/me", "open.test"))
    room = Authority("channel", True, "room:chat:family")
    assert "guest None" in await call("browser", "room", room, action="open", url=site.url("/me", "open.test"))


async def test_a_page_reaches_no_private_address_and_the_window_stays_usable(
    chromium, house, site, sites, call, monkeypatch
):
    inner = await sites()
    named, literal = inner.url("/", "inner.test"), inner.url("/")
    site.pages["/away"] = lambda _: web.Response(status=302, headers={"Location": named})
    site.pages["/fine"] = "fine"
    site.pages["/"] = f"""<img src="{named}"><img src=/away><iframe src="{literal}"></iframe><script>
    const worker = new Worker(URL.createObjectURL(new Blob(["fetch('{literal}').catch(() => postMessage(0))"])));
    Promise.allSettled([
      fetch("{literal}", {{mode: "no-cors"}}), fetch("/away", {{mode: "no-cors"}}), fetch("/fine"),
      new Promise(done => new WebSocket("{literal.replace("http", "ws")}").onclose = done),
      new Promise(done => worker.onmessage = done),
    ]).then(() => document.body.append("all tried"))</script>"""
    seen = await call("browser", action="open", targetUrl=site.url("/", "open.test"))
    seen += await call("browser", action="act", request={"kind": "wait", "text": "all tried"})
    assert "all tried" in seen
    assert "inner.test is a private address" in seen
    assert "127.0.0.1 is a private address" in seen
    assert "browser.ssrfPolicy" in await call("browser", action="navigate", targetUrl=site.url("/away", "open.test"))
    assert "/fine" in [request.path for request in site.requests]
    assert not inner.requests

    await call("browser", action="open", targetUrl=site.url("/fine", "open.test"))
    script = {"kind": "evaluate", "fn": "() => location.pathname.toUpperCase()"}
    assert '"/FINE"' in await call("browser", action="act", request=script)
    assert re.findall(r"Tab (t\d)", await call("browser", action="close", targetId="t1")) == ["t2"]
    assert Path(re.search(r"Saved as (\S+)", await call("browser", action="pdf"))[1]).read_bytes().startswith(b"%PDF")
    monkeypatch.setattr("madang.tools.web.window._MAX_TABS", 1)
    assert "Tab t2 was closed" in await call("browser", action="open", targetUrl=site.url("/fine", "open.test"))
    house.configure(browser={"evaluateEnabled": False})
    assert "evaluateEnabled" in await call("browser", action="act", request=script)


async def test_refusals_and_missing_parts_name_the_fix(house, site, call, monkeypatch):
    needs.module("playwright")
    allowed = site.url("/", "open.test")
    assert "browser.ssrfPolicy.allowedHostnames" in await call("browser", action="open", targetUrl=site.url("/"))
    assert "not an http" in await call("browser", action="open", targetUrl=house.write("a.txt", "a").as_uri())
    house.configure(browser={"executablePath": str(house.folder / "absent")})
    assert "browser.executablePath" in await call("browser", action="open", targetUrl=allowed)
    monkeypatch.setattr("madang.tools.web.extract.find_spec", lambda _: None)
    assert how_to_install("browser") in await call("browser", action="open", targetUrl=allowed)
    house.configure(browser={"enabled": False})
    assert "browser.enabled" in await call("browser", action="open", targetUrl=allowed)
    assert not site.requests
