"""The dashboard: plain ES modules in `static`, and the API behind them."""

from pathlib import Path

from madang.config.live import LiveConfig
from madang.core.runs import Run
from madang.core.tools import Access
from madang.documents.uploads import uploads_folder

API = "/api/dashboard/"
TOKEN_PREFIX = "madang-dashboard."


def readable_uploads(config: LiveConfig, run: Run, access: Access) -> list[Path]:
    folder = uploads_folder(config.current, run.session)
    return [folder] if access == "read" and folder.is_dir() else []
