"""The part of the contract suite in which a service refuses an account's token, and later takes it again."""

import asyncio
from typing import Protocol, runtime_checkable

import pytest

from madang.channels.accounts import refusals
from madang.channels.outbound.targets import resolve_target
from madang.core.delivery import Outgoing
from madang.testing.channels.rig import Rig
from madang.testing.household import eventually


@runtime_checkable
class RefusesTokens(Protocol):
    """A service that can stop taking the credentials that it gave out."""

    async def refuse_tokens(self, refusing: bool) -> None: ...


class RefusedTokenContract:
    """Runs for a service that has the ability `bad_token`, and `refuse_tokens`."""

    @pytest.fixture
    def tokens(self, rig: Rig, monkeypatch: pytest.MonkeyPatch) -> RefusesTokens:
        if "bad_token" not in rig.service.abilities or not isinstance(rig.service, RefusesTokens):
            pytest.skip(f"{rig.service.channel} cannot refuse a token")
        monkeypatch.setattr(refusals, "FIRST_PAUSE_SECONDS", 0.2)
        monkeypatch.setattr(refusals, "LONGEST_PAUSE_SECONDS", 0.2)
        return rig.service

    async def test_a_token_that_is_refused_at_the_start_is_tried_again(self, rig: Rig, tokens: RefusesTokens) -> None:
        await tokens.refuse_tokens(True)
        await rig.start()
        await reaches(rig, "failed")
        await tokens.refuse_tokens(False)
        await reaches(rig, "ready")
        assert await rig.ask("back") == ["ack:back"]

    async def test_a_post_waits_while_the_token_is_refused(self, rig: Rig, tokens: RefusesTokens) -> None:
        await rig.start()
        await rig.ask("before")
        await rig.all_sent()
        await tokens.refuse_tokens(True)
        await send_report(rig)
        await reaches(rig, "failed")
        await tokens.refuse_tokens(False)
        assert [each.text for each in await rig.sees("the report")] == ["ack:before", "the report"]
        await reaches(rig, "ready")

    async def test_a_link_that_is_refused_in_mid_run_fails_and_comes_back(
        self, rig: Rig, tokens: RefusesTokens
    ) -> None:
        if "link" not in rig.service.abilities:
            pytest.skip(f"{rig.service.channel} has no link")
        rig.add(staleSeconds=3)
        await rig.start()
        await tokens.refuse_tokens(True)
        await asyncio.gather(rig.service.drop_links(), reaches(rig, "failed"))
        await tokens.refuse_tokens(False)
        await reaches(rig, "ready")
        assert await rig.ask("back") == ["ack:back"]


async def reaches(rig: Rig, state: str) -> None:
    async def there() -> bool:
        return bool((await rig.statuses())["default"]["state"] == state)

    await eventually(there)


async def send_report(rig: Rig, person: str = "ann") -> None:
    services = rig.house.services
    target = resolve_target(services.config.current, f"{rig.service.channel}:user:{rig.service.person(person)}")
    await services.runtime.send(f"report:{person}", target.destination, Outgoing("the report"))
