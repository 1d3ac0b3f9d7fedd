"""What a fake service, or a driver of a real one, offers to the contract suite.

People, rooms and accounts go by short names, such as `ann`, `lounge` and `default`, and exist from first use.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self, TypeVar

from madang.core.codec import Json

# The suite leaves out what a service cannot do, and never calls a method that only such a test needs.
Ability = Literal[
    "rooms",
    "threads",
    "thread_participation",  # a bot follows a thread that it has spoken in, as it does not a forum's topic
    "previews",
    "files_in",
    "files_out",
    "buttons",
    "forwards",  # the service marks a forwarded message: `forward` works
    "forward_comments",  # `forward` takes a comment
    "albums",  # `album` works
    "replies",  # `reply` works
    "edits",  # `edit` works
    "voice_notes",  # `say` takes a file whose `voice` is set
    "voice_out",  # a bot can send a voice message, which `shown` gives as a file whose `voice` is set
    "contact",  # `share` takes this kind, and likewise the next four
    "place",
    "poll",
    "sticker",
    "unknown",  # content of a kind that no adapter knows
    "redelivery",  # `redeliver` works
    "link",  # the gateway holds a socket or a poll open: `drop_links` and `go_silent` work
    "backlog",  # what is said while the gateway is down can be had later
    "unacknowledged",  # the service hands each message over once, and waits for no acknowledgement
    "bad_token",  # the service refuses `bad_account`
    "faults",  # `fail_next` works
    "link_previews",  # the service fetches a posted link unless it is kept from it: `previewed` works
    "exactly_once",  # a post whose reply was lost is not shown twice
]
Fault = Literal["rate_limit", "bad_gateway", "lost_reply"]
Shared = Literal["contact", "place", "poll", "sticker", "unknown"]
F = TypeVar("F", bound=Callable[..., Any])


def needs(*abilities: Ability, any_of: Collection[Ability] = ()) -> Callable[[F], F]:
    """Marks a test of the suite as one for services that have all these abilities, and one of `any_of`."""

    def mark(test: F) -> F:
        vars(test).update(abilities=frozenset(abilities), any_of=frozenset(any_of))
        return test

    return mark


@dataclass(frozen=True, slots=True)
class Upload:
    """A file that a person sends."""

    name: str
    media_type: str
    data: bytes
    voice: bool = False  # recorded in the app, as its own voice message


@dataclass(frozen=True, slots=True)
class Shown:
    """A bot's message as a person now sees it."""

    id: str
    text: str  # without markup
    thread: str | None = None
    files: tuple[Upload, ...] = ()
    buttons: tuple[str, ...] = ()  # labels
    pings_everyone: bool = False


class ChatService(Protocol):
    """A chat service that the contract suite can drive."""

    channel: str
    abilities: frozenset[Ability]
    gateway_url: str  # set by the suite once the gateway listens, for webhooks
    ever_shown: list[str]  # every text that a bot posted or edited in, previews too
    previewed: list[str]  # the links that the service has fetched, or would, to show a preview
    violations: list[str]  # requests that the real service would have refused; the suite expects none

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *error: object) -> None: ...

    def account(self, name: str) -> Json:
        """Create a bot. Returns its keys for `channels.<channel>.accounts.<name>`: credentials and `apiRoot`."""

    def bad_account(self) -> Json: ...

    def person(self, name: str) -> str:
        """The id that an allowlist holds."""

    def room_keys(self, room: str, **settings: object) -> Json:
        """The account keys that list this room, with these settings."""

    async def say(
        self,
        account: str,
        person: str,
        text: str,
        *,
        room: str | None = None,
        thread: str | None = None,
        mention: bool = False,
        file: Upload | None = None,
    ) -> str:
        """Write to that account's bot, or in a room, where every bot hears it. Returns the message's id."""

    async def forward(self, account: str, person: str, text: str, comment: str = "") -> None:
        """Forward someone else's words to that account's bot."""

    async def album(
        self, account: str, person: str, text: str, files: Sequence[Upload], *, room: str | None = None
    ) -> None:
        """Send pictures in one action, delivered as the service does. In a room, `text` mentions the bot.

        Where pictures have no caption, `text` is written straight after them.
        """

    async def reply(self, account: str, person: str, text: str, to: str, *, room: str | None = None) -> None:
        """Reply to the message, a person's or the bot's, whose id is `to`. In a room, `text` mentions the bot."""

    async def edit(self, account: str, person: str, message_id: str, text: str, *, room: str | None = None) -> None:
        """Change a message's text. In a room, the new text mentions the bot."""

    async def share(self, account: str, person: str, kind: Shared, label: str, *, room: str | None = None) -> None:
        """Send one with no words. `label` is the contact's or place's name, the question, or the sticker's meaning."""

    async def open_thread(self, account: str, person: str, room: str, text: str) -> str:
        """Start a thread or topic whose first message is `text`, with no mention. Returns what `thread` takes."""

    async def press(self, account: str, person: str, message_id: str, label: str) -> None: ...

    async def shown(self, account: str, *, person: str | None = None, room: str | None = None) -> Sequence[Shown]:
        """That bot's messages in a direct chat, or in a room and its threads, oldest first.

        Where a person must ask for the rest of an answer, this asks.
        """

    async def redeliver(self, account: str, message_id: str) -> None: ...

    async def drop_links(self) -> None:
        """Cut every open socket or poll."""

    async def go_silent(self) -> None:
        """Leave every open socket or poll open, but never write to it again. New ones work."""

    def fail_next(self, fault: Fault, count: int = 1) -> None:
        """Spoil the next posts. With `lost_reply` the post is shown, and the connection is then cut."""
