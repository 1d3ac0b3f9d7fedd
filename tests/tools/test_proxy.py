"""The tools, where a proxy is the only way out and no outside name can be looked up."""

import sys

import pytest
from aiohttp import web

from madang.testing import needs
from madang.testing.proxy import PASSWORD


@pytest.fixture
async def site(house, proxy, sites):
    site = await sites()
    site.pages["/"] = "<title>Far</title><p>far words"
    site.pages["/away"] = lambda request: web.Response(status=302, headers={"Location": request.query["to"]})
    await house.start()
    return site


async def test_pages_are_fetched_by_http_and_https(site, proxy, call):
    secure = proxy.far(site.url("/"))
    assert "far words" in await call("web_fetch", url=site.url(f"/away?to={secure}", "service.test"))
    assert proxy.seen == [f"GET service.test:{site.port}", f"CONNECT secure.test:{site.port}"]


async def test_a_proxy_with_a_name_is_found_and_its_stand_in_addresses_are_not_private(house, site, proxy, call):
    async def stand_in(_):
        return ["198.18.0.7"]

    house.app.network.resolver = stand_in
    (house.home.path / ".env").write_text(proxy.dotenv().replace("127.0.0.1", "localhost"))
    assert "far words" in await call("web_fetch", url=proxy.far(site.url("/")))


async def test_private_addresses_never_reach_the_proxy(house, site, proxy, call):
    async def resolve(host):
        return ["127.0.0.1"] if host in ("inner.test", "localhost") else []

    house.app.network.resolver = resolve
    for host in ("inner.test", "127.0.0.1", "0x7f000001", "localhost", "router", "nas.local", "db.internal."):
        for url in (site.url("/", host), site.url(f"/away?to={site.url('/', host)}", "service.test")):
            assert "is a private address" in await call("web_fetch", url=url), url
    assert set(proxy.seen) == {f"GET service.test:{site.port}"}
    assert {request.path for request in site.requests} == {"/away"}


async def test_a_host_in_no_proxy_is_reached_directly(house, site, proxy, call, resolver):
    house.app.network.resolver = resolver
    house.configure(tools={"web": {"fetch": {"ssrfPolicy": {"allowedHostnames": ["near.test"]}}}})
    (house.home.path / ".env").write_text(proxy.dotenv(NO_PROXY="near.test"))
    assert "far words" in await call("web_fetch", url=site.url("/", "near.test"))
    assert proxy.seen == []


async def test_search_goes_through_the_proxy(house, site, proxy, call):
    site.pages["/search"] = lambda _: web.json_response({"results": [{"title": "Far hit", "url": "http://a.test/"}]})
    house.configure(tools={"web": {"search": {"baseUrl": proxy.far(site.url())}}})
    assert "Far hit" in await call("web_search", query="x")


async def test_a_command_follows_the_proxy_and_cannot_show_its_password(house, site, proxy, call):
    house.configure(tools={"exec": {"security": "full", "ask": "off"}})
    house.write("get.py", "import sys, urllib.request\nprint(urllib.request.urlopen(sys.argv[1]).read())")
    urls = (proxy.far(site.url("/")), site.url("/"))
    result = await call("exec", command="".join(f"{sys.executable} get.py {url}; " for url in urls) + "env")
    assert result.count("far words") == 2
    assert proxy.seen == [f"CONNECT secure.test:{site.port}"]
    assert f"https_proxy=http://ann:[masked]@{proxy.address}" in result
    assert PASSWORD[-5:] not in result


async def test_the_browser_goes_through_the_proxy(site, proxy, call):
    needs.module("playwright")
    needs.program("chromium")
    assert "far words" in await call("browser", action="open", targetUrl=site.url("/", "service.test"))
    assert f"CONNECT service.test:{site.port}" not in proxy.seen
    assert "certificate is not trusted" in await call("browser", action="open", targetUrl=proxy.far(site.url("/")))
    assert "refused elsewhere.invalid" in await call("browser", action="open", targetUrl="https://elsewhere.invalid")
    inward = site.url(f"/away?to={site.url('/', 'nas.local')}", "service.test")
    assert "nas.local is a private address" in await call("browser", action="open", targetUrl=inward)
