import pytest

from madang.channels.adapters.email.quoting import own_words
from madang.channels.outbound.targets import resolve_target
from madang.core.delivery import Outgoing
from madang.testing.channels.contract import ChannelContract
from tests.support.servers.dovecot import Dovecot
from tests.support.servers.email import PostOffice


@pytest.fixture(scope="module")
def server():
    with Dovecot() as server:
        yield server


def deliver(rig, *arguments, **headers):
    rig.service.users["default"].deliver(mail := rig.service.write(*arguments, **headers))
    return mail


class TestEmail(ChannelContract):
    @pytest.fixture
    def service(self, server):
        return PostOffice(server)

    async def test_answers_between_the_quoted_lines_of_an_html_mail_are_read(self, rig):
        await rig.start()
        first = deliver(rig, "ann", "Drinks", "<<first>>")
        await rig.sees("ack:first")
        for tag, rest in (("inline", "<div>Green tea.</div>"), ("on-top", "")):
            reply = rig.service.write("ann", "Re: Drinks", "", In_Reply_To=first["Message-ID"])
            quoted = f"<div>On 25 Dec 2026, Bot wrote:</div><blockquote><p>Tea or coffee?</p></blockquote>{rest}"
            reply.set_content(f"<div>&lt;&lt;{tag}&gt;&gt;</div>{quoted}", subtype="html")
            rig.service.users["default"].deliver(reply)
            await rig.sees(f"ack:{tag}")
        assert "Green tea." in rig.model.requests[1].asked
        assert "Tea or coffee?" not in rig.model.requests[2].asked

    async def test_answers_written_into_outlooks_unmarked_quotation_are_read(self, rig):
        rig.model.script("Tea or coffee?")
        await rig.start()
        deliver(rig, "ann", "Drinks", "ask me")
        (question,) = await rig.sees("Tea or coffee?")
        header = "From: Bot\nSent: 25 Dec 2026\nTo: Ann\nSubject: Re: Drinks"
        for tag, answer in (("on-top", ""), ("inline", " Green tea.")):
            text = f"<<{tag}>>\n\n{header}\n\nTea or coffee?{answer}\n\n{header}\n\nask me"
            deliver(rig, "ann", "RE: Drinks", text, In_Reply_To=question.id)
            await rig.sees(f"ack:{tag}")
        assert "Tea or coffee?" not in rig.model.requests[1].asked
        assert "Green tea." in rig.model.requests[2].asked

    async def test_each_thread_is_a_session_and_replies_carry_its_headers(self, rig):
        sent, long_id = rig.service.sent, f"<{'a' * 120}@mail.example.org>"
        await rig.start()
        mail = rig.service.write("ann", "제주 여행", "<<trip>>", Reply_To="eve@example.org", Cc="eve@example.org")
        rig.service.users["default"].deliver(bytes(mail).replace(mail["Message-ID"].encode(), long_id.encode()))
        await rig.sees("ack:trip")
        raw = {name: value.split() for name, value in sent[0].raw_items()}
        assert raw["In-Reply-To"] == raw["References"] == [long_id]
        assert (sent[0]["Subject"], sent[0]["Auto-Submitted"]) == ("Re: 제주 여행", "auto-replied")
        deliver(rig, "ann", "Taxes", "<<taxes>>")
        await rig.sees("ack:taxes")
        assert "제주 여행" not in rig.model.requests[-1].text
        quoting = "<<more>>\n\nOn Fri, 25 Dec 2026, Bot <default@test.example> wrote:\n> quoted words"
        reply = deliver(rig, "ann", "RE: 제주 여행", quoting, In_Reply_To=raw["Message-ID"][0])
        await rig.sees("ack:more")
        asked = rig.model.requests[-1].text
        assert "<<trip>>" in asked
        assert "<<taxes>>" not in asked
        assert "quoted words" not in asked
        assert sent[-1]["References"].split() == [long_id, raw["Message-ID"][0], reply["Message-ID"]]
        assert sent[-1]["Subject"] == "Re: 제주 여행"

    async def test_a_reply_to_a_report_is_read_with_the_report(self, rig):
        await rig.start()
        target = resolve_target(rig.house.services.config.current, "email:Ann@example.org")
        await rig.house.services.runtime.send("report", target.destination, Outgoing("# Morning\n\nRain at **noon**"))
        (report,) = await rig.sees("Rain at noon")
        assert rig.service.sent[0]["Subject"] == "Morning"
        assert "<strong>noon</strong>" in rig.service.sent[0].get_body(("html",)).get_content()
        deliver(rig, "ann", "Re: Morning", "<<why>>", References=report.id)
        await rig.sees("ack:why")
        assert "Rain at" in rig.model.requests[0].text

    async def test_forged_automatic_and_passed_on_mail_gets_no_answer_and_a_reason(self, rig):
        await rig.start()
        deliver(rig, "ann", "forged", "x", vouched=None)
        deliver(rig, "ann", "forged", "x", vouched="mx.elsewhere.example")
        deliver(rig, "ann", "away", "x", Auto_Submitted="auto-replied")
        deliver(rig, "ann", "digest", "x", List_Id="<news.example.org>")
        deliver(rig, "ann", "for eve", "x", To="eve@example.org", Delivered_To="default@test.example")
        deliver(rig, "ann", "for eve", "x", To="eve@example.org", Cc="default@test.example", DKIM_Signature="h=from:to")
        deliver(rig, "eve", "a stranger is away", "x", Auto_Submitted="auto-replied")
        reasons = " ".join(each["reason"] for each in await rig.unanswered(7))
        for words in ("No server checked", "was mx.elsewhere.example", "automatic", "mailing list", "Neither To"):
            assert words in reasons
        signed = {"To": "eve@example.org", "Cc": "default@test.example", "DKIM_Signature": "v=1; h=From : CC; b=x"}
        deliver(rig, "ann", "for both", "<<real>>", **signed)
        await rig.sees("ack:real")
        assert len(rig.service.sent) == len(rig.model.requests) == 1

    async def test_a_robot_that_does_not_say_so_is_stopped(self, rig, monkeypatch):
        monkeypatch.setattr("madang.channels.adapters.email.threads._KEPT_MAILS", 3)
        rig.add(maxMailsPerDay=3)
        await rig.start()
        for tag in ("one", "two", "three"):
            await rig.service.say("default", "ann", f"<<{tag}>>")
        assert "this thread" in (await rig.unanswered())[0]["reason"]
        for ticket in ("four", "five"):
            deliver(rig, "ann", f"A new ticket: {ticket}", f"<<{ticket}>>")
        await rig.sees("ack:four")
        await rig.reports("ann@example.org has reached maxMailsPerDay")
        assert len(await rig.unanswered(2)) == 2

    async def test_a_mailbox_that_is_numbered_afresh_repeats_and_loses_nothing(self, rig):
        user = rig.service.users["default"]
        user.deliver(rig.service.write("ann", "old", "<<old>>"), received_at=1e9)
        await rig.start()
        await rig.ask("before")
        await rig.house.stop()
        user.renumber()
        await rig.service.say("default", "ann", "<<during>>")
        await rig.start()
        await rig.ask("after")
        assert len(rig.model.requests) == 3


@pytest.mark.parametrize(
    "rest",
    [
        "On Fri, Dec 25, 2026 at 9:00 AM Bot <bot@example.org> wrote:\n\n> old\n>\n> words\n\n-- \nKim",
        "On Fri, Dec 25, 2026 at 9:00 AM A Long Name <\nbot@example.org> wrote:\n> old",
        "2026년 12월 25일 (금) 오전 9:00, 봇 <bot@example.org>님이 작성:\nold words from HTML",
        '-----Original Message-----\nFrom: "봇"<bot@example.org>\nold',
        "________________\n보낸 사람: 봇\n보낸 날짜: 2026년 12월 25일\n제목: x\n\nold",
        "-- \nKim",
        "> old\n> words",
    ],
)
def test_what_follows_a_reply_is_trimmed(rest):
    assert own_words(f"네, 좋아요.\n\n{rest}") == "네, 좋아요."


@pytest.mark.parametrize(
    "text",
    [
        "On 25 Dec 2026, Bot wrote:\n> Tea or coffee?\nTea.\n> When?\nAt noon.",
        "See below.\n---------- Forwarded message ---------\nFrom: Lee\nDate: today\n\nwords",
        "This is what Lee wrote:\nthe plan",
        "From: Seoul\nTo: Busan",
        "first\n--\nsecond",
    ],
)
def test_a_persons_own_words_are_kept(text):
    assert own_words(text) == text
