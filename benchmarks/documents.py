"""How soon a 300-page PDF gives its first page, and the next ones. Needs LibreOffice, which writes the file.

python benchmarks/documents.py
"""

import asyncio
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from madang.documents.reading import read_document

SOURCE = Path(__file__).parents[1] / "tests/documents/samples/report.fodt"
PAGES = 300
ROUNDS = 5
TARGET_SECONDS = 2
PROSE = "관리비가 올랐습니다. The household spent more on heating this quarter than it did in the last one. " * 3


def long_pdf(folder: Path) -> bytes:
    """Each page has two headings, a ruled table, a footnote and six paragraphs."""
    start, body, end = re.split(r"</?office:text>", SOURCE.read_text())
    page = body.replace(
        '<text:p text:style-name="break">', f"<text:p>{PROSE}</text:p>" * 6 + '<text:p text:style-name="break">'
    )
    pages = (page * PAGES).rpartition('<text:p text:style-name="break">')[0]
    (folder / "long.fodt").write_text(f"{start}<office:text>{pages}</office:text>{end}")
    command = ["soffice", f"-env:UserInstallation={folder.as_uri()}", "--headless", "--convert-to", "pdf", "long.fodt"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return (folder / "long.pdf").read_bytes()


async def seconds(raw: bytes, page: int) -> float:
    began = time.perf_counter()
    excerpt = await read_document(raw, page)
    assert f"[Page {page} of {PAGES}]" in excerpt.text
    return time.perf_counter() - began


async def main(raw: bytes) -> bool:
    copies = [raw + b"\n" * number for number in range(ROUNDS)]  # each is new to the cache
    medians = {}
    for name, page in (("first page", 1), ("reading on", 8), ("page 250", 250)):
        times = [await seconds(copy, page) for copy in copies]
        medians[name] = statistics.median(times)
        print(f"{name}: {medians[name]:.2f} s ({min(times):.2f} to {max(times):.2f})")
    return medians["first page"] <= TARGET_SECONDS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not asyncio.run(main(long_pdf(Path(folder)))))
