"""The file tools on documents."""

import pytest

from tests.support.documents import pdf_saying, sample, scan


@pytest.fixture
async def put(house):
    await house.start()

    def put(name, raw):
        (path := house.write(name, "")).write_bytes(raw)
        return path

    return put


async def test_read_goes_by_content_and_pages_by_offset(house, put, call):
    put("report.txt", sample("report.pdf"))
    put("notes.pdf", b"only words")
    put("scan.pdf", scan("green"))
    assert (await call("read", path="report.txt", limit=1)).endswith("[Pages 1-1 of 2. Continue with offset=2.]")
    assert await call("read", path="report.txt", offset=2) == "[Page 2 of 2]\nThe boiler is serviced in October."
    assert await call("read", path="notes.pdf") == "only words"
    await call("read", path="scan.pdf")
    assert len(house.model.requests[-1].images) == 1


async def test_no_tool_saves_text_over_a_document(put, call):
    for name, raw in {"a.docx": sample("report.docx"), "a.pdf": pdf_saying("Rent is due")}.items():
        path = put(name, raw)
        await call("read", path=name)
        patch = f"*** Begin Patch\n*** Update File: {name}\n@@\n-%PDF-1.4\n+# Rent\n*** End Patch"
        assert "is a document" in await call("edit", path=name, oldText="Rent is", newText="The rent was")
        assert "is a document" in await call("write", path=name, content="# Rent")
        assert "is a document" in await call("apply_patch", input=patch)
        assert path.read_bytes() == raw
    for name in ("new.xlsx", "요약.pdf"):
        assert "is a document" in await call("write", path=name, content="| a |")
        assert not path.with_name(name).exists()
