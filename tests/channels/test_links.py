"""Link previews: what the contract suite does not cover."""

import json

import pytest
import requests

from madang.config.loading.loader import load_config
from madang.core.links import defanged, links_of
from madang.delivery import notifications
from madang.ops.doctor.database import check_link_previews
from madang.testing import eventually
from madang.testing.channels.discord import FakeDiscord
from madang.testing.channels.kakao import FakeKakao
from madang.testing.channels.line import FakeLine
from madang.testing.channels.slack import FakeSlack

LINK = "https://example.org/a"


@pytest.mark.parametrize(
    ("text", "written", "addresses"),
    [
        ("See https://example.org/a.", "See https[:]//example[.]org/a.", [LINK]),
        ("문서 (https://example.org/a)를", "문서 (https[:]//example[.]org/a)를", [LINK]),
        ("naver.com에서", "naver[.]com에서", ["https://naver.com"]),
        ("a.example.zip/x", "a[.]example[.]zip/x", ["https://a.example.zip/x"]),
        ("HTTP://10.0.0.1", "HTTP[:]//10[.]0[.]0[.]1", ["HTTP://10.0.0.1"]),
        ("notes.md, os.path.join, 3.14 and kim@mail.example.com", None, []),
    ],
)
def test_links_are_told_from_other_dotted_words(text, written, addresses):
    assert defanged(text) == (written or text)
    assert [address for _, _, address in links_of(text)] == addresses


@pytest.mark.parametrize(
    ("service", "keys"),
    [(FakeDiscord, {"suppressEmbeds": False}), (FakeSlack, {"unfurlLinks": True}), (FakeSlack, {"unfurlMedia": True})],
)
async def test_openclaws_keys_switch_previews_on(opened, joined, service, keys):
    rig = joined(await opened(service()), **keys)
    rig.model.script(f"{LINK} THE-END")
    await rig.start()
    await rig.service.say("default", "ann", "a link")
    await rig.sees("THE-END")
    assert rig.service.previewed == [LINK]


@pytest.mark.parametrize("service", [FakeKakao, FakeLine])
async def test_where_the_text_holds_no_link_buttons_open_each(opened, joined, service):
    rig = joined(await opened(service()))
    links = [f"{LINK}{number}" for number in range(5)]
    rig.model.script(f"{' '.join(links)} [마당](https://example.org/마당) http://[broken")
    await rig.start()
    await rig.service.say("default", "ann", "links")
    await rig.sees("🔗")
    sent = json.dumps(rig.service.calls)
    for link in (*links, "https://example.org/%EB%A7%88%EB%8B%B9"):
        assert sent.count(f'"{link}"') == 1


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (f"discord://{'1' * 18}/{'t' * 64}", '"flags": 4'),
        ("slack://T0000000/B0000000/abcdefghijklmnopqrstuvwx", "example[.]org"),
        ("slack://T0000000/B0000000/abcdefghijklmnopqrstuvwx?preview=yes", LINK),
        ("mmost://127.0.0.1/abcdefghijklmnopqrstuvwxyz", "example[.]org"),
        ("ntfy://127.0.0.1/topic", LINK),
    ],
)
def test_a_notice_through_apprise_gets_no_preview(monkeypatch, url, expected):
    bodies = []

    def send(_adapter, request, **_):
        bodies.append(request.body)
        response = requests.Response()
        response.status_code, response._content, response.request = 200, b"ok", request
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send)  # Apprise has these services' hosts built in
    notifications._notify(url, f"See {LINK}", is_notice=False)
    assert expected in str(bodies)


async def test_the_doctor_names_an_account_that_has_posted_links_until_the_key_is_written(opened, joined):
    rig = joined(await opened(FakeDiscord()))
    rig.model.script("no link", LINK)
    await rig.start()

    async def found():
        return [
            each.id
            for each in await check_link_previews(load_config(rig.house.home, rig.house.env), rig.house.services.store)
        ]

    await rig.service.say("default", "ann", "one")
    await rig.sees("no link")
    assert await found() == []
    await rig.service.say("default", "ann", "two")
    assert await eventually(found) == ["links.previews"]
    rig.add(linkPreview=False)
    assert await found() == []
