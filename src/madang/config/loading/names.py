"""Names that were written where an id belongs. Ids keep only Latin letters, so "비서" would be read as no id at all."""

from collections.abc import Iterator

from madang.config.keys import KeyPath, account_id, normal_id, table_at, value_at
from madang.config.snapshot import Config
from madang.core.errors import MadangError


def check_names(config: Config) -> None:
    report = config.loaded.report
    for path, written in _accounts(config):
        try:
            account_id(written)
        except MadangError as error:
            report.error(path, f"is not valid: {error}")
    for channel, keys in table_at(config.data, "channels").items():
        seen: dict[str, str] = {}
        for written in filter(str.isascii, table_at(keys, "accounts")):
            if (first := seen.setdefault(normal_id(written, "default"), written)) != written:
                report.error(("channels", channel, "accounts", written), f'has the same id as "{first}". Rename one.')
    for path in _agent_lists(config):
        given = value_at(config.data, path, None)
        for written in map(str, given if isinstance(given, list) else [given] if given else []):
            if normal_id(written) not in config.agent_ids and (hint := config.id_hint(written)):
                report.warn(path, f'has "{written}", which matches no agent.{hint}')


def _accounts(config: Config) -> Iterator[tuple[KeyPath, str]]:
    for channel, keys in table_at(config.data, "channels").items():
        yield from ((("channels", channel, "accounts", written), written) for written in table_at(keys, "accounts"))
        if isinstance(usual := table_at(keys).get("defaultAccount"), str):
            yield ("channels", channel, "defaultAccount"), usual
    for index, binding in enumerate(config.bindings):
        yield ("bindings", index, "match", "accountId"), binding.match.account_id or ""


def _agent_lists(config: Config) -> Iterator[KeyPath]:
    yield from (("tools", "agentToAgent", "allow"), ("hooks", "allowedAgentIds"))
    for agent in (("defaults",), *(("entries", id) for id in config.agent_ids)):
        yield from (("agents", *agent, "subagents", "allowAgents"), ("agents", *agent, "heartbeat", "agentId"))
