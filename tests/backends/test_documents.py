"""Documents on a backend whose own tools cannot read them."""

from madang.testing import Reply
from madang.testing.backends import use_backend
from tests.support.documents import sample


async def test_claude_codes_own_read_is_sent_to_ours_which_reads_the_document(house):
    use_backend(house, "claude-cli", tools=["Read"])
    (path := house.write("notice", "")).write_bytes(sample("notice.hwp"))
    house.model.script(Reply(calls=[("Read", {"file_path": str(path)})]))
    house.model.script(Reply(calls=[("mcp__gw__read", {"path": str(path)})]))
    await house.start()
    await house.say("read it")
    own, ours = house.model.requests[-1].tool_results
    assert "is a document" in own
    assert "| 도시락 | 1개 |" in ours
