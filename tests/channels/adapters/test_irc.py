import asyncio
import base64
import random
import time

import pytest

from madang.channels.adapters.irc.wire import lines_of
from madang.channels.outbound.targets import resolve_target
from madang.core.delivery import Outgoing
from madang.core.errors import MadangError
from madang.testing.channels.contract import ChannelContract
from madang.testing.household import eventually
from tests.support.servers.irc import IrcNetwork, Ngircd
from tests.support.servers.relay import TcpRelay

SASL_PASSWORD = "비밀" * 60  # its proof takes two lines


class Services:
    """SASL and account tags, which ngIRCd lacks, added on the way to it."""

    def __init__(self):
        self.accounts, self.proof = {}, b""

    def to_server(self, line, answer):
        if line.startswith(b"CAP LS"):
            answer(b":s CAP * LS * :account-tag\r\n:s CAP * LS :sasl=PLAIN,EXTERNAL\r\n")
            return line
        if line.startswith(b"CAP REQ"):
            answer(b":s CAP * ACK " + line[8:])
        elif line == b"AUTHENTICATE PLAIN\r\n":
            self.proof = b""
            answer(b"AUTHENTICATE +\r\n")
        elif line.startswith(b"AUTHENTICATE"):
            chunk = line.split()[1]
            assert len(chunk) <= 400
            self.proof += chunk
            if len(chunk) < 400:
                right = base64.b64decode(self.proof) == f"\0bot\0{SASL_PASSWORD}".encode()
                answer(b":s 903 * :ok\r\n" if right else b":s 904 * :SASL authentication failed\r\n")
        else:
            return line
        return b""

    def to_client(self, line, _answer):
        words = line.decode().split()
        if words[1:2] == ["CAP"]:
            return b""
        if words[1:2] == ["311"] and (account := self.accounts.get(words[3])):
            return line + f":s 330 {words[2]} {words[3]} {account} :is logged in as\r\n".encode()
        account = self.accounts.get(words[0][1:].partition("!")[0])
        return f"@account={account} ".encode() + line if account else line


@pytest.fixture(scope="module")
def server():
    with Ngircd() as server:
        yield server


class TestIrc(ChannelContract):
    @pytest.fixture
    def service(self, server):
        return IrcNetwork(server)

    @pytest.fixture
    async def services(self, rig, server):
        services = Services()
        async with TcpRelay(server.port, services.to_server, services.to_client) as relay:
            rig.add(tls=False, port=relay.port, sasl={"username": "bot", "password": SASL_PASSWORD})
            yield services
            await rig.house.stop()

    async def test_lines_fill_512_bytes_exactly_and_carry_no_command(self, rig):
        rig.model.script("x" * 1000 + "\r\nQUIT :bye\n\x01VERSION\x01 END")
        await rig.start()
        await rig.service.say("default", "ann", "go")
        shown = [each.text for each in await rig.sees("END")]
        assert "".join(shown) == "x" * 1000 + "QUIT :byeVERSION END"
        assert [len(line) for line in (await rig.service.client("ann")).lines if b"xxx" in line][:2] == [512, 512]

    async def test_lines_past_the_burst_are_paced(self, rig):
        rig.add(rooms=["lounge"], channels=[], flood={"burst": 4, "intervalSeconds": 3600})
        rig.model.script("one\ntwo\nthree")
        await rig.start()  # a WHOIS and a JOIN use two of the four
        await rig.service.say("default", "ann", "count", room="lounge", mention=True)
        await rig.sees("two", room="lounge")
        await (await rig.service.client("watcher")).do()
        assert [each.text for each in await rig.sees("two", room="lounge")] == ["one", "two"]

    async def test_whoever_takes_the_owners_nick_is_a_stranger_and_gets_none_of_their_mail(self, rig):
        irc = rig.service
        await rig.start()
        ann, eve = await irc.client("ann"), await irc.client("eve")
        await ann.do(f"NICK {irc.nick('away')}")
        await eve.do(f"NICK {irc.nick('ann')}", f"PRIVMSG {irc.nick('default')} :it is me")
        await eventually(lambda: any(b"pairing code" in line for line in eve.lines))
        target = resolve_target(rig.house.services.config.current, f"irc:{irc.person('ann')}")
        await rig.house.services.runtime.send("report", target.destination, Outgoing("private report"))
        await rig.reports("is not online")
        await eve.do(f"NICK {irc.nick('eve')}")
        await ann.do(f"NICK {irc.nick('ann')}")
        await rig.sees("private report")
        assert not rig.model.requests
        assert not any(b"private report" in line for line in eve.lines)
        with pytest.raises(MadangError, match="bare nick"):
            resolve_target(rig.house.services.config.current, "irc:ann")

    async def test_a_bare_nick_in_a_list_admits_nobody_and_is_reported(self, rig):
        rig.add(dmPolicy="allowlist", allowFrom=[rig.service.nick("bob")])
        await rig.start()
        await rig.reports("admits nobody")
        await rig.service.say("default", "bob", "hello")
        assert (await rig.unanswered())[0]["state"] == "refused"

    async def test_the_nick_anywhere_is_a_mention_in_any_encoding_and_notices_are_not(self, rig):
        irc = rig.service
        room, bot = irc.room("lounge"), irc.nick("default")
        rig.add(channels=[room.upper()], groups={"*": {"allowFrom": ["*"]}})
        await rig.start()
        await irc.say("default", "eve", f"{bot}s are not it <<no>>", room="lounge")
        await (await irc.client("eve")).do(
            f"NOTICE {room} :{bot} <<notice>>",
            f"PRIVMSG {room} :안녕하세요 \x02{bot.upper()}\x02님 오늘 날씨 <<yes>>".encode("cp949"),
        )
        assert [each.text for each in await rig.sees("ack:yes", room="lounge")] == ["ack:yes"]
        assert "님 오늘 날씨" in rig.model.requests[0].asked

    async def test_sasl_logs_in_and_an_account_is_one_person_under_any_nick(self, rig, services):
        irc = rig.service
        rig.add(requireAccount=True, allowFrom=["account:Kim", irc.person("bob")])
        services.accounts = {irc.nick("kim"): "Kim", irc.nick("laptop"): "Kim"}
        await rig.start()
        await rig.ask("first", person="kim")
        await rig.ask("second", person="laptop")
        assert "<<first>>" in rig.model.requests[-1].text
        await irc.say("default", "bob", "not logged in")
        assert "Nothing proves" in (await rig.unanswered())[0]["reason"]

    async def test_after_a_restart_a_report_finds_an_account_under_its_last_nick(self, rig, services):
        rig.add(allowFrom=["account:kim"])
        services.accounts = {rig.service.nick("laptop"): "kim"}
        await rig.start()
        await rig.ask("first", person="laptop")
        await rig.house.stop()
        await rig.start()
        target = resolve_target(rig.house.services.config.current, "irc:account:kim")
        await rig.house.services.runtime.send("report", target.destination, Outgoing("morning report"))
        await rig.sees("morning report", person="laptop")

    async def test_a_wrong_sasl_password_fails_the_account(self, rig, services):
        rig.add(sasl={"password": "wrong-password"})
        await rig.start()
        assert (await rig.reports("Check sasl.username"))["state"] == "failed"

    async def test_an_untrusted_certificate_and_a_server_without_sasl_are_named(self, rig):
        rig.house.configure(channels={"irc": {"accounts": {"default": {"caFile": None}}}})
        rig.add("second", sasl={"password": "some-password"})
        await rig.house.start()
        assert (await rig.reports("is not trusted"))["state"] == "failed"
        await rig.reports("offers no SASL", "second")

    async def test_a_dead_link_is_replaced_and_a_taken_nick_is_won_back(self, rig):
        irc = rig.service
        rig.add(staleSeconds=6)  # longer than a busy machine stalls: IRC does not repeat what a replaced link missed
        squatter = await irc.client("default")
        await rig.start()
        await rig.reports("is taken")
        await squatter.do(f"NICK {irc.nick('gone')}")
        silenced = time.time()
        await irc.go_silent()

        async def back():
            status = (await rig.statuses())["default"]
            return status["state"] == "ready" and status["since"] > silenced

        await eventually(back)
        while not any(b" 311 " in line for line in squatter.lines):
            await squatter.do(f"WHOIS {irc.nick('default')}")
            await asyncio.sleep(0.05)
        assert await rig.ask("back") == ["ack:back"]


def test_any_text_is_cut_into_lines_that_fit_and_keep_each_grapheme():
    chance, family = random.Random(1), "👨‍👩‍👧"
    for _ in range(100):
        text = "".join(chance.choices(["a", "한", family, " ", "\n", "e\u0301"], [30, 30, 9, 5, 1, 5], k=200))
        limit = chance.randint(20, 450)
        lines = list(lines_of(text, limit))
        assert all(0 < len(line.encode()) <= limit for line in lines)
        assert "".join("".join(lines).split()) == "".join(text.split())
        assert sum(line.count(family) for line in lines) == text.count(family)
