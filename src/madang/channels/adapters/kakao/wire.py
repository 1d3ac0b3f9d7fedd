"""The skill protocol: what Kakao sends, what it accepts, and which of its addresses may be called."""

from collections.abc import Sequence
from dataclasses import dataclass

from yarl import URL

from madang.channels.contract import Button, Part
from madang.core.codec import Json, storable

TEXT_LIMIT = 1000
BUBBLES = 3
QUICK_REPLIES = 10
CARD_BUTTONS = 3
_LABEL_LIMIT = 14


@dataclass(frozen=True, slots=True)
class Utterance:
    """What a person said, from one skill request."""

    person: str
    text: str
    callback: str | None


def read_utterance(body: object) -> Utterance:
    match body:
        case {"userRequest": {"chat": {"type": "botGroupKey"}}}:
            raise ValueError("Group chats are not supported: a private answer would be shown to the whole group.")
        case {"userRequest": {"utterance": str(text), "user": {"id": str(person)}, **others}} if person:
            callback = others.get("callbackUrl")
            return Utterance(storable(person), storable(text).strip(), callback if isinstance(callback, str) else None)
    raise ValueError("The body must be a skill payload, with userRequest.utterance and userRequest.user.id.")


def response(bubbles: Sequence[Part], buttons: Sequence[Button] = ()) -> Json:
    template: Json = {"outputs": [_output(bubble) for bubble in bubbles]}
    if buttons:
        template["quickReplies"] = [
            {"label": button.label[:_LABEL_LIMIT], "action": "message", "messageText": button.command}
            for button in buttons
        ]
    return {"version": "2.0", "template": template}


def _output(bubble: Part) -> Json:
    if not (links := bubble.data.get("links")):
        return {"simpleText": {"text": bubble.text}}
    buttons = [{"action": "webLink", "label": label[:_LABEL_LIMIT], "webLinkUrl": address} for label, address in links]
    return {"textCard": {"description": bubble.text, "buttons": buttons}}


def promise(waiting: str) -> Json:
    """Says that the answer will come through the callback."""
    return {"version": "2.0", "useCallback": True, "data": {"text": waiting}}


def trusted(address: str, domain: str, api_root: str | None) -> str | None:
    """The address to call, if it is HTTPS under Kakao's `domain`, or at `api_root` where that is set."""
    try:
        url = URL(address, encoded=True)  # as given, since it is signed
        if api_root:
            return address if url.origin() == URL(api_root).origin() else None
        ours = f".{url.host}".endswith(f".{domain}") and url.port == 443 and "@" not in url.raw_authority
        return address if ours and url.scheme == "https" else None
    except ValueError:
        return None
