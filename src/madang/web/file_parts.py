"""The `file` parts of an OpenAI chat-completions request."""

import asyncio
import base64
from dataclasses import dataclass, replace

from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.core.messages import Image, Text
from madang.core.runs import Input
from madang.documents.attachments import share_of, show_file
from madang.documents.uploads import keep_upload, safe_name, uploads_folder
from madang.web.openai_request import ChatRequest, ContentPart, ImageUrl

MAX_REQUEST_FILES = 30  # with those of the history, which a caller sends again each time


@dataclass(frozen=True, slots=True)
class RequestFile:
    """A file that a request brought."""

    name: str
    data: bytes
    remark: str
    is_new: bool  # and not of the history


async def expand_files(body: ChatRequest) -> list[RequestFile]:
    """Puts its text and pictures in the place of each file. Raises MadangError if one cannot be read."""
    counts = [
        sum(part.type == "file" for part in it.content) if isinstance(it.content, list) else 0 for it in body.messages
    ]
    if sum(counts) > MAX_REQUEST_FILES:
        raise MadangError(f"A request may have {MAX_REQUEST_FILES} files. Send fewer.")
    answered = max((index for index, it in enumerate(body.messages) if it.role == "assistant"), default=-1)
    files: list[RequestFile] = []
    for index, message in enumerate(body.messages):
        if not isinstance(message.content, list):
            continue
        parts = []
        for part in message.content:
            if part.type != "file":
                parts.append(part)
                continue
            name, data = await asyncio.to_thread(_decoded, part)
            shown = await show_file(name, data, share_of(counts[index]))
            if not shown.content:
                raise MadangError(shown.problem or f"{name}: {shown.note}")
            parts += map(_as_part, shown.content)
            files.append(RequestFile(name, data, shown.note, index > answered))
        message.content = parts
    return files


async def with_files(input: Input, files: list[RequestFile], config: Config) -> Input:
    """Keeps the files where the run can read on in them, and says where."""
    notes = [input.preamble]
    folder = uploads_folder(config, input.session)
    for number, file in enumerate(files):
        if file.is_new or input.history:
            notes.append(await keep_upload(folder, f"{input.source_id}:{number}", file.name, file.data))
            notes.append(file.remark if file.is_new else "That file came with an earlier message.")
    return replace(input, preamble="\n".join(filter(None, notes)))


def _decoded(part: ContentPart) -> tuple[str, bytes]:
    file = part.file or {}
    name = safe_name(file.get("filename") or "")
    if not (data := file.get("file_data")):
        raise MadangError("Files are not stored by id. Send each in `file_data`, as a data: URL in base64.")
    try:
        return name, base64.b64decode(data.rpartition(",")[2], validate=True)
    except ValueError:
        raise MadangError(f"The `file_data` of {name} is not valid base64.") from None


def _as_part(part: Text | Image) -> ContentPart:
    if isinstance(part, Text):
        return ContentPart(type="text", text=part.text)
    return ContentPart(type="image_url", image_url=ImageUrl(url=f"data:{part.media_type};base64,{part.data}"))
