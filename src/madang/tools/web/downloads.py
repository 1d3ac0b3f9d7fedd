"""A file from the web, fetched under the rules that a run's `web_fetch` keeps to."""

import mimetypes
from pathlib import PurePath

from madang.config.snapshot import Config
from madang.core.runs import Run
from madang.core.tools import ToolError
from madang.documents.uploads import safe_name
from madang.permissions.settings import agents_of, overlaid, scopes
from madang.tools.web.addresses import AddressGuard, Network, web_url
from madang.tools.web.fetch import _download as download


async def download_file(config: Config, network: Network, run: Run, url: str, limit: int) -> tuple[str, bytes]:
    """Its name and its bytes. Raises ToolError."""
    agents = agents_of(run.session, run.authority)
    blocks = [overlaid([tools.web.fetch for _, tools in scopes(config, agent)]) for agent in agents]
    guard = AddressGuard(network, [block.ssrf_policy for block in blocks], "tools.web.fetch.ssrfPolicy")
    got = await download(web_url(url), guard, blocks[0].model_copy(update={"max_response_bytes": limit}))
    if got.status >= 300:
        raise ToolError(f"{got.url.host} answered HTTP {got.status}.")
    if not got.is_whole or not got.body:
        raise ToolError(f"It is over the limit of {limit / (1 << 20):g} MB." if got.body else "It is empty.")
    name = safe_name(got.url.name)
    return name if PurePath(name).suffix else name + (mimetypes.guess_extension(got.media_type) or ""), got.body
