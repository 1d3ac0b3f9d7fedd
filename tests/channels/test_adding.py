import pytest

from madang.channels.policy.settings import configured
from madang.config.loading.loader import load_config
from madang.core.errors import MadangError

VALUES = {
    "irc": {"IRC_HOST": "127.0.0.1", "IRC_NICK": "madang"},
    "matrix": {"MATRIX_HOMESERVER": "http://127.0.0.1:1", "MATRIX_ACCESS_TOKEN": "syt_0123456789"},
    "email": {
        "EMAIL_ADDRESS": "bot@example.org",
        "EMAIL_PASSWORD": "password-0123456789",
        "EMAIL_IMAP_HOST": "127.0.0.1",
        "EMAIL_SMTP_HOST": "127.0.0.1",
    },
}


@pytest.mark.parametrize("channel", VALUES)
async def test_an_added_account_waits_for_its_variables_even_those_that_are_no_secret(house, channel):
    added = await house.cli("channels", "add", channel, "--json")
    assert added.json["missing"] == list(VALUES[channel])
    with pytest.raises(MadangError, match=f"{added.json['missing'][0]} is not set"):
        configured(load_config(house.home, house.env))[f"{channel}:default"].check()
    assert configured(load_config(house.home, house.env | VALUES[channel]))[f"{channel}:default"].check() == ()
