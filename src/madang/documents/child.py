"""The child that parses a document: a folder and the first page as arguments, bytes on stdin, and JSON on stdout."""

import json
import logging
import sys
from dataclasses import asdict
from pathlib import Path

from madang.documents.kinds import DAMAGED, DocumentError, NotADocumentError, kind_of, unreadable
from madang.documents.pages import ParsedPages
from madang.system.limited import limit_this_process


def _parse(raw: bytes, first: int, scratch: Path) -> ParsedPages:
    kind = "Office, Hangul or ZIP file"
    try:
        if (kind := kind_of(raw)) == "PDF":
            from madang.documents.pdf import pdf_pages

            return pdf_pages(raw, first, scratch)
        from madang.documents.office import office_pages

        scratch.write_bytes(raw)
        return office_pages(scratch, kind)
    except (DocumentError, MemoryError):
        raise
    except Exception:  # noqa: BLE001 - damaged files make parsers raise anything
        raise unreadable(kind, DAMAGED) from None


def main(folder: str, first: str) -> None:
    limit_this_process()
    logging.disable()
    try:
        answer = asdict(_parse(sys.stdin.buffer.read(), int(first), Path(folder, "document")))
    except DocumentError as error:
        answer = {"error": str(error), "is_document": not isinstance(error, NotADocumentError)}
    sys.stdout.write(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
