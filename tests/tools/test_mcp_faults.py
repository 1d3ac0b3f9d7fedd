"""A server written without an SDK, which lists tools as reported servers do."""

from aiohttp import web

ORDER = {"count": {"type": "integer"}, "fruit": {"type": "array"}, "code": {"type": "string"}}
TOOLS = [
    {"name": "order", "inputSchema": {"type": "object", "properties": ORDER, "required": {}}},
    {"name": "ping", "description": 7},
    {"name": "lookup", "inputSchema": {"type": "string"}},
    {"description": "Nameless"},
    None,
]


async def start_shop(house, sites):
    """Returns the arguments of the calls that reach the server."""
    received = []

    async def answer(request):
        if request.method != "POST" or "id" not in (message := await request.json()):
            return web.Response(status=202 if request.method == "POST" else 405)
        info = {"name": "shop", "version": "1"}
        results = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info},
            "tools/list": {"tools": TOOLS},
            "tools/call": {"content": [{"type": "text", "text": "Ordered."}]},
        }
        if message["method"] == "tools/call":
            received.append(message["params"]["arguments"])
        result = results.get(message["method"])
        body = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **body})

    site = await sites()
    site.pages["/mcp"] = answer
    house.configure(mcp={"servers": {"shop": {"url": site.url("/mcp")}}})
    await house.start()
    return received


async def test_malformed_tools_are_repaired_or_left_out_alone_and_arguments_are_fitted(house, sites, call):
    received = await start_shop(house, sites)
    assert "Ordered." in await call("shop__order", count="3", fruit='["plum"]', code="12")
    assert received == [{"count": 3, "fruit": ["plum"], "code": "12"}]
    assert "Ordered." in await call("shop__ping")
    [shop] = (await house.link.call("GET", "/api/status"))["mcp"]
    assert shop["tools"] == 2
    assert shop["leftOut"][-1].startswith("shop__lookup: Its schema describes the type string")
    assert len(shop["leftOut"]) == 3
