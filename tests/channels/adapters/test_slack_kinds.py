"""What Slack delivers besides plain text, and where it delivers it."""

import pytest

from madang.core.outside import without_outside
from madang.testing import eventually
from madang.testing.channels.kinds import picture, widths_seen
from madang.testing.channels.refusals import reaches
from madang.testing.channels.slack import FakeSlack, FakeSlackOverHttp
from madang.testing.channels.slack_api import Chat
from madang.testing.model_replies import Reply


def rich(*elements):
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": list(elements)}]}


TABLE = {
    "type": "table",
    "rows": [
        [rich({"type": "text", "text": "품목", "style": {"bold": True}}), {"type": "raw_text", "text": "a<b>c"}],
        [rich({"type": "link", "url": "https://example.org/tea", "text": "Green"}), {"type": "raw_number", "value": 0}],
    ],
}
TABLE_TEXT = "| 품목 | a<b>c |\n| Green (https://example.org/tea) | 0 |"


async def asked_after(rig, item, tag):
    rig.service.post_item("default", "ann", {"text": f"&lt;&lt;{tag}&gt;&gt;", **item})
    await rig.sees(f"ack:{tag}")
    return rig.model.requests[-1].asked


async def test_pasted_and_forwarded_tables_reach_the_model_and_a_link_preview_does_not(on_slack):
    await on_slack.start()
    cards = [{"blocks": [TABLE], "fallback": "[no preview available]"}, {"from_url": "x", "text": "page's own words"}]
    pasted = await asked_after(on_slack, {"attachments": cards}, "pasted")
    assert TABLE_TEXT in pasted
    assert "page's own words" not in pasted
    assert TABLE_TEXT in await asked_after(on_slack, {"blocks": [TABLE]}, "block")

    share = {"is_share": True, "message_blocks": [{"message": {"blocks": [TABLE]}}]}
    share["files"] = [on_slack.service.workspace.keep(picture(31))]
    forwarded = await asked_after(on_slack, {"attachments": [share]}, "forwarded")
    assert "품목" in forwarded
    assert "품목" not in without_outside(forwarded)
    assert widths_seen(on_slack) == [31]


async def test_an_apps_alert_is_read_from_its_blocks(on_slack):
    rig, slack = on_slack, on_slack.service
    rig.add(groupAllowFrom=["*"], allowBots=True)
    await rig.start()
    blocks = [
        {"type": "header", "text": {"type": "plain_text", "text": "Disk is full"}},
        {"type": "section", "fields": [{"type": "mrkdwn", "text": "*Host:* db-1"}]},
    ]
    cards = [{"title": "Runbook", "fields": [{"title": "Step", "value": "rotate logs"}]}]
    item = {"bot_id": "BALERTS", "subtype": "bot_message", "text": "Alert", "blocks": blocks, "attachments": cards}
    root = slack.workspace.add(slack.workspace.room("lounge"), item)["ts"]
    await rig.ask("why", room="lounge", thread=root, mention=True)
    for words in ("Disk is full", "db-1", "Runbook", "Step: rotate logs"):
        assert words in rig.model.requests[-1].text


async def test_a_redirect_is_followed_within_slack_and_nowhere_else(on_slack):
    rig, slack = on_slack, on_slack.service
    await rig.start()
    slack.redirect_files_to = slack.url
    await rig.ask("grid", file=picture(32))
    assert widths_seen(rig) == [32]
    async with FakeSlack() as elsewhere:
        elsewhere.refusing = True  # so that it counts each request
        slack.redirect_files_to = elsewhere.url
        assert any("redirected" in text for text in await rig.ask("away", file=picture(33)))
    assert elsewhere.refused == 0


async def test_a_slack_connect_file_is_looked_up(on_slack):
    await on_slack.start()
    stub = {"id": on_slack.service.workspace.keep(picture(34))["id"], "file_access": "check_file_info"}
    await asked_after(on_slack, {"subtype": "file_share", "files": [stub]}, "connect")
    assert widths_seen(on_slack) == [34]


@pytest.mark.parametrize("service", [FakeSlack, FakeSlackOverHttp])
async def test_a_slash_command_where_the_bot_cannot_answer_is_answered_in_private(opened, joined, service):
    slack = await opened(service())
    rig = joined(slack)
    rig.add(rooms=["lounge", "uninvited"])
    space = slack.workspace
    space.chats["DOTHERS"] = Chat("", {slack.person("ann"), slack.person("bob")})
    space.chats[space.room("uninvited")].members = {slack.person("ann")}
    await rig.start()
    await slack.slash("default", "ann", "<<listed>>", space.room("lounge"))
    await rig.sees("ack:listed", room="lounge")
    await slack.slash("default", "ann", "<<own>>")
    await rig.sees("ack:own")
    for number, chat in enumerate(("DOTHERS", space.room("uninvited"), space.room("unlisted"))):
        await slack.slash("default", "ann", f"<<elsewhere{number}>>", chat)
        await rig.sees(f"ack:elsewhere{number}")
    await eventually(lambda: len(slack.responses) >= 3)
    assert [each["response_type"] for each in slack.responses] == ["ephemeral"] * 3


async def test_an_emoji_goes_by_slacks_name_for_it(on_slack):
    emoji = ("👋", "😂", "👍🏽", "❤️", "🤔", "🇰🇷", ":eyes:")
    on_slack.model.script(*(Reply(calls=[("message", {"action": "react", "emoji": each})]) for each in emoji), "done")
    await on_slack.start()
    id = await on_slack.service.say("default", "ann", "react")
    await on_slack.sees("done")
    names = [each["name"] for each in on_slack.service.workspace.locate(id)[1]["reactions"]]
    assert names == ["wave", "joy", "thumbsup", "heart", "thinking_face", "flag-kr", "eyes"]


async def test_an_app_that_is_removed_fails_though_its_socket_stays_open(on_slack):
    await on_slack.start()
    on_slack.service.uninstall("default")
    await reaches(on_slack, "failed")
    await on_slack.reports("still installed")
