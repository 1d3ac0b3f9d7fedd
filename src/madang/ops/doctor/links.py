"""Finds the accounts that post links, and whose owner has not chosen whether those get previews."""

from madang.config.snapshot import Config
from madang.core.clock import SystemClock
from madang.findings import Finding
from madang.ops.doctor.routes import enabled_accounts
from madang.store import Store
from madang.store.channel_log import ChannelLog

_WITH_PREVIEWS = ("telegram", "whatsapp", "discord", "slack", "matrix", "line", "kakao")
_KEYS = {"link_preview", "suppress_embeds", "unfurl_links", "unfurl_media"}


async def check_link_previews(config: Config, store: Store) -> list[Finding]:
    log = ChannelLog(store.db, SystemClock())
    return [
        Finding(
            "links.previews",
            "info",
            f"{account.name} has posted links. They get no previews, as fetching a link can give away what it holds.",
            f"To have previews, set {account.key_path}.linkPreview to true. Write false to end this note.",
        )
        for account in enabled_accounts(config)
        if account.channel in _WITH_PREVIEWS
        and not _KEYS & account.settings.model_fields_set
        and await log.has_posted_link(account.name)
    ]
