"""Finds the accounts that post links, and whose owner has not chosen whether those get previews."""

from madang.config.snapshot import Config
from madang.findings import Finding
from madang.ops.doctor.routes import enabled_accounts
from madang.store import Store


async def check_link_previews(config: Config, store: Store) -> list[Finding]:
    return [
        Finding(
            "links.previews",
            "info",
            f"{account.name} has posted links. They get no previews, as fetching a link can give away what it holds.",
            f"To have previews, set {account.key_path}.linkPreview to true. Write false to end this note.",
        )
        for account in enabled_accounts(config)
        if account.manifest.link_preview_keys
        and account.settings.model_fields_set.isdisjoint(account.manifest.link_preview_keys)
        and await store.channel_log.has_posted_link(account.name)
    ]
