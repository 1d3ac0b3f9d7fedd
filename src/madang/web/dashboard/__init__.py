"""The dashboard: plain ES modules in `static`, and the API behind them."""

from pathlib import Path

from madang.config.live import LiveConfig
from madang.config.snapshot import Config
from madang.core.codec import short_hash
from madang.core.identity import SessionKey
from madang.core.runs import Run
from madang.core.tools import Access

API = "/api/dashboard/"
TOKEN_PREFIX = "madang-dashboard."


def uploads_folder(config: Config, session: SessionKey) -> Path:
    """Where attachments are kept. Only that session's runs may read it."""
    return config.home.path / "media" / f"uploads-{short_hash(str(session), 24)}"


def readable_uploads(config: LiveConfig, run: Run, access: Access) -> list[Path]:
    folder = uploads_folder(config.current, run.session)
    return [folder] if access == "read" and folder.is_dir() else []
