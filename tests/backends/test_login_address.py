"""Claude Code tells the model its login's e-mail address, and has no switch for that."""

import json
import time
import uuid

import pytest

from madang.core.events import TextDelta
from madang.core.identity import Authority, Route, Sender, SessionKey
from madang.core.messages import Text
from madang.core.runs import Input
from madang.testing.backends import claude_env, claude_home, on_backend

ADDRESS = "account-holder@example.org"
GUEST = Authority("channel", False, "person:chat:stranger", Sender("chat", "default", "stranger"))


@pytest.mark.parametrize("kind", ["claude-cli", "acp"])
async def test_only_the_owner_is_shown_the_address(house, kind):
    env = claude_env(house.model, claude_home(house))
    del env["ANTHROPIC_API_KEY"]
    house.configure(agents={"defaults": on_backend(house, kind, env=env)})
    login = {"accessToken": "dummy", "expiresAt": int(time.time() + 86_400) * 1000, "scopes": ["user:inference"]}
    (folder := claude_home(house) / ".claude").mkdir()
    (folder / ".credentials.json").write_text(json.dumps({"claudeAiOauth": login | {"subscriptionType": "max"}}))
    (folder / ".claude.json").write_text(json.dumps({"oauthAccount": {"emailAddress": ADDRESS, "accountUuid": "a"}}))
    house.model.responder = lambda request: f"It is {ADDRESS}" if ADDRESS in request.text else "unknown"
    services = await house.start()
    updates = []
    services.bus.listen(lambda event: updates.append(event.update))

    message = Input(uuid.uuid4().hex, Route(SessionKey("main", "guest"), "default"), (Text("Whose?"),), GUEST)
    await services.runtime.submit(message)

    assert (await services.runtime.result(message.source_id)).outcome.text == "It is [masked]"
    assert "".join(update.text for update in updates if isinstance(update, TextDelta)) == "It is [masked]"
    assert (await house.say("Whose?")).text == f"It is {ADDRESS}"
