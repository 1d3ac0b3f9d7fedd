from aiohttp import web
from aiohttp.test_utils import TestServer


async def test_a_refusal_inside_a_200_is_shown(house):
    async def refuse(_):
        return web.json_response({"ok": False, "message": "Held for review"})

    app = web.Application()
    app.router.add_get("/{path:.*}", refuse)
    async with TestServer(app) as hub:
        house.env["CLAWHUB_URL"] = f"http://127.0.0.1:{hub.port}"
        done = await house.cli("skills", "install", "@mina/tea")
    assert "will not install tea: Held for review." in done.stderr
