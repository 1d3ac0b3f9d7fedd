"""A restriction that Madang lacks closes the tool that it was meant to guard, and no other."""

import pytest

UNSUPPORTED = {"blockedDomains": ["bad.test"]}
OPEN = {"ssrfPolicy": {"allowedHostnames": ["open.test"]}}


@pytest.mark.parametrize(
    ("keys", "closed"),
    [
        ({"tools": {"web": {"fetch": UNSUPPORTED}}}, {"web_fetch"}),
        ({"tools": {"web": {"fetch": {"ssrfPolicy": UNSUPPORTED}}}}, {"web_fetch"}),
        ({"tools": {"web": {"search": UNSUPPORTED}}}, {"web_search"}),
        ({"tools": {"web": UNSUPPORTED}}, {"web_fetch", "web_search"}),
        ({"agents": {"entries": {"main": {"tools": {"web": {"fetch": UNSUPPORTED}}}}}}, {"web_fetch"}),
        ({"browser": UNSUPPORTED}, {"browser"}),
        ({"browser": {"ssrfPolicy": UNSUPPORTED}}, {"browser"}),
    ],
)
async def test_web_tools(house, sites, resolver, call, keys, closed):
    site = await sites()
    url = site.url("/", "open.test")
    search = {"provider": "searxng", "baseUrl": site.url()}
    house.configure(tools={"deny": ["tool_search"], "web": {"fetch": OPEN, "search": search}}, browser=OPEN)
    house.configure(keys)
    await house.start()
    house.app.network.resolver = resolver
    calls = {"web_fetch": {"url": url}, "web_search": {"query": "tea"}, "browser": {"action": "open", "targetUrl": url}}
    for tool in closed:
        assert "blockedDomains restricts access" in await call(tool, **calls[tool])
    assert calls.keys() - set(house.model.requests[-1].tools) == closed
    assert not site.requests
    assert not resolver.asked


@pytest.mark.parametrize("name", ["shut", "닫힌 서버"])
async def test_one_mcp_server(house, name):
    servers = {
        name: {"command": "touch", "args": ["shut-started"], "allowedTools": ["read"]},
        "other": {"command": "touch", "args": ["other-started"]},
    }
    house.configure(mcp={"servers": servers})
    await house.start()
    assert (await house.say("Hello")).status == "ok"
    assert [path.name for path in house.workspace.glob("*-started")] == ["other-started"]
    assert "allowedTools restricts access" in (await house.explain())["tools"]["brokenServers"][name]
