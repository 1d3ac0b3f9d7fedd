"""Documents that come through the dashboard and through /v1."""

import base64
import json
import re

import aiohttp
import openai
import pytest

from madang.testing import Reply, eventually
from madang.testing.household import TOKEN
from tests.support.documents import docx_saying, sample, scan


@pytest.fixture
async def ask(house):
    await house.start()
    async with openai.AsyncOpenAI(base_url=f"{house.url}/v1", api_key=TOKEN) as client:

        async def ask(*messages, **keys):
            await client.chat.completions.create(model="madang", messages=messages, **keys)
            return house.model.requests[-1]

        yield ask


def with_file(raw, **file):
    file = file or {"filename": "a.bin", "file_data": f"data:application/pdf;base64,{base64.b64encode(raw).decode()}"}
    return {"role": "user", "content": [{"type": "file", "file": file}, {"type": "text", "text": "Sum it up."}]}


async def test_a_file_part_arrives_with_its_message_and_again_from_the_callers_history(ask):
    assert "| 숙소 | 300,000 |" in (await ask(with_file(sample("trip.pptx")))).text
    later = [{"role": "assistant", "content": "A trip."}, {"role": "user", "content": "How much?"}]
    assert "| 숙소 | 300,000 |" in (await ask(with_file(sample("trip.pptx")), *later)).text
    assert len((await ask(with_file(scan("white")))).images) == 1


async def test_the_agent_reads_on_in_a_long_file_part(house, ask):
    first = await ask(with_file(docx_saying(*["A line of the lease."] * 800, "The last word.")), user="ann")
    assert "The last word." not in first.text
    path = json.loads(re.search(r'bytes: (".*")', first.text)[1])
    offset = int(re.search(r"Continue with offset=(\d+)", first.text)[1])
    house.model.script(Reply(calls=[("read", {"path": path, "offset": offset})]))
    assert "The last word." in (await ask({"role": "user", "content": "Go on."}, user="ann")).tool_results[-1]


async def test_a_file_part_that_cannot_be_read_is_a_400_with_the_cause(ask):
    with pytest.raises(openai.BadRequestError, match="needs a password"):
        await ask(with_file(sample("locked/report.docx")))
    with pytest.raises(openai.BadRequestError, match="file_data"):
        await ask(with_file(b"", file_id="file-1"))


async def test_an_upload_reaches_the_model_and_the_page_shows_only_what_was_typed(house):
    await house.start()
    files = [{"name": name, "data": base64.b64encode(sample(name)).decode()} for name in ("budget.xlsx", "report.odt")]
    message = {"id": "1", "session": "agent:main:main", "text": "Check this.", "files": files}
    async with aiohttp.ClientSession(
        f"{house.url}/api/dashboard/", headers={"Authorization": f"Bearer {TOKEN}"}
    ) as api:
        assert (await api.post("message", json=message)).status == 200
        (request,) = await eventually(lambda: house.model.requests)
        page = await (await api.get("transcript", params={"session": "agent:main:main"})).json()
    assert "542,000원" in request.text
    assert "report.odt: The OpenDocument file" in request.text
    assert (page["items"][0]["text"], page["items"][0]["files"]) == ("Check this.", ["budget.xlsx", "report.odt"])
