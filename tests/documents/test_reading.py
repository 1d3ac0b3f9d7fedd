import base64
import io
import re
import struct
import zipfile

import PIL.Image
import pytest

from madang.documents import reading
from madang.documents.kinds import DocumentError, is_document
from madang.documents.reading import read_document
from madang.system import parsing_child
from tests.support.documents import changed, docx_saying, pdf_saying, sample, scan, zipped

TABLE = (
    "| 구분 | 항목 | 금액 |\n| --- | --- | --- |\n| 주거 | 월세 | 500,000 |\n| ↑ | gas\\|water | 42,000 |\n| 합계 | ← |"
)
NOTICE = ["가정통신문: 소풍은 금요일입니다.", "| 준비물 | 수량 |\n| --- | --- |\n| 도시락 | 1개 |"]
SAID = {
    "report.docx": ["# 살림 보고서\n", "## Costs\n", TABLE, "올랐습니다.[^1]", "[^1]: \tHeating is included."],
    "report.pdf": ["[Page 1 of 2]\n# 살림 보고서\n", TABLE, "Heating is included.", "[Page 2 of 2]\nThe boiler"],
    "budget.xlsx": [
        "## Sheet: 가계부\n\n| 구분 [A] | 날짜 [B] | 비율 [C] | 금액 [D] | [row 1] |",
        "| 주거 | 2026-03-01 | 12.5% | 500,000원 | [row 2] |\n| ↑ | 2026-03-15 | 7.0% |",
        "| 합계 | ← | ← | 542,000원 (=SUM(D2:D3)) | [row 4] |",
        "## Sheet: Addresses",
        "| Home | 04524 |",
    ],
    "trip.pptx": ["[Slide 1 of 2]\n# 제주 여행", "Speaker's notes:\n\nBook the ferry first.", "| 숙소 | 300,000 |"],
    "notice.hwp": NOTICE,
    "notice.hwpx": NOTICE,
}
SAID |= {old: SAID[f"{old}x"] for old in ("report.doc", "budget.xls", "trip.ppt")}


@pytest.mark.parametrize("name", SAID)
async def test_a_document_reads_as_its_program_shows_it(name):
    excerpt = await read_document(sample(name))
    assert [passage for passage in SAID[name] if passage not in excerpt.text] == []
    assert (excerpt.pictures, excerpt.rest) == ((), "")


async def test_a_date_in_one_of_korean_excels_built_in_formats_is_a_date():
    def as_31(xml):
        number = re.search(r'numFmtId="(\d+)" formatCode="yyyy', xml)[1]
        return xml.replace(f'<xf numFmtId="{number}"', '<xf numFmtId="31"')

    assert "| 2026-03-15 |" in (await read_document(changed("budget.xlsx", "xl/styles.xml", as_31))).text


async def test_a_date_that_is_shown_without_its_year_has_it():
    def short(xml):
        return re.sub(r'formatCode="yyyy[^"]*"', 'formatCode="m&quot;월&quot; d&quot;일&quot;"', xml)

    assert "| 2026-03-15 |" in (await read_document(changed("budget.xlsx", "xl/styles.xml", short))).text


async def test_a_list_that_is_set_by_a_style_keeps_its_numbers():
    def part(name, body):
        return f'<w:{name} xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">{body}</w:{name}>'

    level = '<w:lvl w:ilvl="0"><w:start w:val="1"/><w:numFmt w:val="decimal"/><w:lvlText w:val="%1."/></w:lvl>'
    lists = f'<w:abstractNum w:abstractNumId="0">{level}</w:abstractNum>'
    lists += '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    styles = '<w:style w:styleId="List"><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr></w:style>'
    styles += '<w:style w:styleId="Mine"><w:basedOn w:val="List"/></w:style>'
    items = (f'<w:p><w:pPr><w:pStyle w:val="{it}"/></w:pPr><w:r><w:t>{it}</w:t></w:r></w:p>' for it in ("List", "Mine"))
    bodies = {"document": f"<w:body>{''.join(items)}</w:body>", "styles": styles, "numbering": lists}
    raw = zipped({f"word/{name}.xml": part(name, body) for name, body in bodies.items()})
    assert (await read_document(raw)).text.split() == ["1.", "List", "2.", "Mine"]


async def whole(raw):
    excerpts = [await read_document(raw)]
    while rest := excerpts[-1].rest:
        excerpts.append(await read_document(raw, int(re.search(r"offset=(\d+)", rest)[1])))
    return excerpts


@pytest.fixture
def children(monkeypatch):
    started = []
    real = parsing_child.child
    monkeypatch.setattr(parsing_child, "child", lambda argv, **keys: started.append(argv) or real(argv, **keys))
    return started


async def test_a_long_sheet_is_parsed_once_and_each_part_has_its_name_and_head(children):
    rows = "".join(f'<row r="{n}"><c r="A{n}"><v>{7_000_000 + n}</v></c></row>' for n in range(5, 2500))
    raw = changed(
        "budget.xlsx", "xl/worksheets/sheet1.xml", lambda xml: xml.replace("</sheetData>", f"{rows}</sheetData>")
    )
    texts = [excerpt.text for excerpt in await whole(raw)]
    assert re.findall(r"700\d{4}", "".join(texts)) == [str(7_000_000 + n) for n in range(5, 2500)]
    assert re.match(r"\[Sheets start: 가계부 in part 1; Addresses in part \d+\]", texts[0])
    assert "## Sheet: 가계부\n\n| 구분 [A] | 날짜 [B] | 비율 [C] | 금액 [D] | [row 1] |\n| --- |" in texts[1]
    assert max(map(len, texts)) <= reading.EXCERPT_CHARS
    assert len(children) == 1


async def test_a_long_pdf_is_parsed_only_as_far_as_it_is_read(children):
    raw = pdf_saying(*(f"Clause {n}" for n in range(1, 301)))
    assert (await read_document(raw, 250, 1)).text == "[Page 250 of 300]\nClause 250"
    excerpt = await read_document(raw, 251, 2)
    assert excerpt.rest == "[Pages 251-252 of 300. Continue with offset=253.]"
    assert [argv[-1] for argv in children] == ["250"]
    with pytest.raises(DocumentError, match="ends with page 300"):
        await read_document(raw, 301)


async def test_the_words_of_a_tight_line_stay_apart():
    words = "the tenant shall water the plants on every Sunday"
    gaps = ") -230 (".join(words.split())  # as TeX sets a line: with no space characters
    assert words in (await read_document(pdf_saying(gaps, face="Courier"))).text


async def test_a_paragraph_longer_than_a_result_is_reached_whole():
    texts = [excerpt.text for excerpt in await whole(docx_saying("힣" * 40_000))]
    assert "".join(texts).count("힣") == 40_000
    assert max(map(len, texts)) <= reading.EXCERPT_CHARS


async def test_scanned_pages_come_as_pictures_a_few_at_a_time():
    first, second = await whole(scan("red", "white", "white", "white", "blue"))
    assert (len(first.pictures), len(second.pictures)) == (4, 1)
    assert second.text == "[Page 5 of 5]\n[It is a scan or a drawing: see picture 1 below.]"
    picture = PIL.Image.open(io.BytesIO(base64.b64decode(second.pictures[0].data)))
    assert picture.getpixel((600, 900)) == pytest.approx((0, 0, 255), abs=8)


@pytest.mark.parametrize("name", ["pasted.docx", "pasted.pptx"])
async def test_a_scan_that_was_pasted_into_a_file_comes_as_a_picture(name):
    excerpt = await read_document(sample(name))
    (shown,) = excerpt.pictures
    assert not re.search("of 2|media/", excerpt.text)
    assert PIL.Image.open(io.BytesIO(base64.b64decode(shown.data))).size == (600, 800)


async def test_a_pdf_after_a_servers_stray_bytes_is_one_and_a_note_about_pdfs_is_not():
    assert "Rent is due" in (await read_document(b"Warning: cache\r\n" + pdf_saying("Rent is due"))).text
    assert not is_document(b"A PDF starts with %PDF-1.7, and so on.")


def bomb():
    """Its directory declares a gigabyte, which is all that is looked at."""
    raw = bytearray(zipped({"word/document.xml": "<a/>"}))
    struct.pack_into("<I", raw, raw.index(zipfile.stringCentralDir) + 24, 1 << 30)
    return bytes(raw)


def hwp_with(flag):
    raw = bytearray(sample("notice.hwp"))
    raw[raw.index(b"HWP Document File") + 36] |= flag  # the properties, after the signature and the version
    return bytes(raw)


def locked_doc():
    raw = bytearray(sample("report.doc"))
    raw[raw.index(b"\xec\xa5") + 11] |= 1  # fEncrypted, in the block that starts the text's stream
    return bytes(raw)


def locked_xls():
    raw = bytearray(sample("budget.xls"))
    struct.pack_into("<H", raw, raw.index(b"\x09\x08\x10\0") + 20, 0x2F)  # FilePass, as the second record
    return bytes(raw)


REFUSED = {
    "The PDF cannot be read: it needs a password": lambda: sample("locked/report.pdf"),
    "The Office file cannot be read: it needs a password": lambda: sample("locked/report.docx"),
    "The HWP file cannot be read: it needs a password": lambda: hwp_with(2),
    "locked by DRM. Ask for the original": lambda: hwp_with(16),
    "The DOC file cannot be read: it needs a password": locked_doc,
    "The XLS file cannot be read: it needs a password": locked_xls,
    "HWP 3 file .* Save it as HWPX": lambda: b"HWP Document File V3.00 \x1a\1\2\3\4\5",
    "OpenDocument file .* Save it as DOCX": lambda: sample("report.odt"),
    "Pages, Numbers or Keynote .* Export it": lambda: zipped({"Index/Document.iwa": "x"}),
    "ZIP archive. Unpack it": lambda: zipped({"notes.txt": "x"}),
    "The PDF cannot be read: it is damaged": lambda: sample("report.pdf")[:2000],
    "Office, Hangul or ZIP file cannot be read: it is damaged": lambda: sample("report.docx")[:3000],
    "The DOCX file cannot be read: it is damaged": lambda: changed("report.docx", "word/document.xml", lambda _: "?"),
    "unpacks to over 512 MB": bomb,
}


@pytest.mark.parametrize("why", REFUSED)
async def test_a_file_is_refused_by_its_kind_and_cause(why):
    with pytest.raises(DocumentError, match=why):
        await read_document(REFUSED[why]())


async def test_a_sheet_that_cannot_be_read_is_not_left_out_in_silence():
    far = '<row r="900000"><c r="Z900000"><v>1</v></c></row></sheetData>'
    raw = changed("budget.xlsx", "xl/worksheets/sheet2.xml", lambda xml: xml.replace("</sheetData>", far))
    text = (await read_document(raw)).text
    assert text.startswith("[Some of it could not be read")
    assert "542,000원" in text
