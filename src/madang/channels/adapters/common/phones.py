"""People on a service that knows them by a phone number, which they may hide, and by an id of its own."""

import re

from madang.channels.contract import Account, AccountSettings


def phone_number(text: str) -> str | None:
    """As `+` and digits, however it was punctuated. None if it is not a number with a country code."""
    digits = re.sub(r"[ ().-]", "", text.strip().removeprefix("+"))
    return f"+{digits}" if re.fullmatch(r"[1-9][0-9]{5,14}", digits) else None


async def person_id(account: Account[AccountSettings], number: str | None, service_id: str | None) -> str:
    """The number, unless it is hidden or the person was admitted under their other id while it was."""
    if number and service_id:
        listed = {each.lower() for each in await account.people()}
        return service_id if service_id.lower() in listed and number not in listed else number
    if found := number or service_id:
        return found
    raise ValueError("the message names no sender")
