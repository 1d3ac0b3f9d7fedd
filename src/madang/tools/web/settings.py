"""The web tools' settings for one agent: its own keys over the root's."""

from madang.config.schema.web_tools import Fetch, Search
from madang.config.snapshot import Config
from madang.core.runs import Run
from madang.core.tools import ToolError
from madang.permissions.settings import agents_of, overlaid, scopes

SWITCHED = ("browser", "web_fetch", "web_search")


def fetch_settings(config: Config, agent: str) -> Fetch:
    return overlaid([tools.web.fetch for _, tools in scopes(config, agent)])


def search_settings(config: Config, agent: str) -> Search:
    for key, _ in scopes(config, agent):
        if reason := config.unavailable(f"{key}.web.search"):  # another provider must not get the query instead
            raise ToolError(reason)
    blocks = [tools.web.search for _, tools in scopes(config, agent)]
    # A key or address belongs to its provider, so naming another provider does not inherit them.
    named = [at for at, block in enumerate(blocks) if block.provider and block.provider != blocks[0].provider]
    return overlaid(blocks[named[-1] if named else 0 :])


def switched_off(config: Config, run: Run, name: str) -> str | None:
    """The setting that keeps a web tool from this run, if one does."""
    if name == "browser":
        return None if config.browser.enabled else "browser.enabled"
    if name not in SWITCHED:
        return None
    part = name.removeprefix("web_")
    blocks = (block for agent in agents_of(run.session, run.authority) for block in scopes(config, agent))
    return next((f"{key}.web.{part}.enabled" for key, tools in blocks if not getattr(tools.web, part).enabled), None)
