"""For plain-text services that preview every link: the text holds none, and buttons open them."""

from contextlib import suppress
from dataclasses import replace

from yarl import URL

from madang.channels.contract import AccountSettings, Part
from madang.channels.render.splitting import Format
from madang.core.links import defanged, links_of

MAX_LINKS = 12
_ADDRESS_CHARACTERS = 1000


def plain_parts(plain: Format, markdown: str, settings: AccountSettings) -> list[Part]:
    """The last part's `data["links"]` holds a label and an address for each button."""
    plain = plain.within(settings.text_chunk_limit)
    if settings.link_preview:
        return [Part(text) for text in plain.split(markdown)]
    parts = [Part(text) for text in replace(plain, write=lambda runs: defanged(plain.write(runs))).split(markdown)]
    # Unsplit, so that a cut cannot fall inside an address.
    whole = "\n".join(replace(plain, limit=len(markdown) * 4 + plain.limit).split(markdown))
    urls = dict.fromkeys(filter(None, (_checked(address) for _, _, address in links_of(whole))))
    links = [[f"{n}. {url.raw_host}".replace(" www.", " "), str(url)] for n, url in enumerate(urls, 1)]
    return [*parts[:-1], Part(parts[-1].text, {"links": links[:MAX_LINKS]})] if links else parts


def _checked(address: str) -> URL | None:
    """A service refuses the whole message for one address that it cannot read."""
    with suppress(ValueError):
        url = URL(address)
        if "." in (url.raw_host or "") and len(str(url)) <= _ADDRESS_CHARACTERS:
            return url if (url.raw_host or "").replace(".", "").replace("-", "").isalnum() else None
    return None
