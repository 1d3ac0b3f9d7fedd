"""Telegram's messages as the gateway's."""

import re
import time
from dataclasses import replace

from telegram import (
    CallbackQuery,
    ExternalReplyInfo,
    Message,
    MessageEntity,
    MessageOrigin,
    MessageOriginChannel,
    MessageOriginChat,
    MessageOriginUser,
    User,
)

from madang.channels.adapters.telegram import GENERAL_TOPIC, place_of
from madang.channels.adapters.telegram.rich import rich_nodes, rich_text
from madang.channels.calls import MALFORMED
from madang.channels.contract import Attachment, Author, Inbound, Place, Quote
from madang.channels.render import utf16_units
from madang.core.codec import Json

_SPLIT_UNITS = 2048  # the apps cut a text of over 4,096 at a break in the second half
_UNREAD = ("paid_media", "story", "game", "invoice", "giveaway")
_UNREADABLE = "madang_unreadable"
_ESSENTIAL = ("message_id", "date", "chat", "from", "sender_chat")
# A message's fields that say something about it and are not its content.
_ABOUT = re.compile(
    r"message_id|message_thread_id|date|edit_date|chat|from|quote|external_reply|via_bot|effect_id|author_signature"
    r"|media_group_id|direct_messages_topic|link_preview_options|paid_star_count|suggested_post_info|receiver_user"
    r"|ephemeral_message_id|(is|has|show|sender|forward|reply|guest|business)_\w+"
)
_CARD_FACTS = re.compile(r"^(?:\w+\.)?(?:TEL|EMAIL|ORG|TITLE|ADR|URL|BDAY)\b[^:\n]*:([^\r\n]+)", re.M | re.I)
_NOTICE = re.compile(
    r"(new_chat|left_chat|delete_chat|chat_owner|migrate|pinned|video_chat|forum_topic|general_forum_topic|boost"
    r"|checklist_tasks|poll_option|suggested_post|community_chat|proximity_alert|message_auto_delete|chat_background"
    r"|write_access|connected|managed_bot|giveaway)_\w+|\w+_(chat_created|price_changed)"
)


def author_of(user: User) -> Author:
    return Author(str(user.id), user.full_name, user.username or "", bot=user.is_bot)


def salvaged(raw: Json) -> Json:
    """Without the fields that the library refuses, as it does a known kind whose form has changed."""
    essential = {key: raw[key] for key in _ESSENTIAL if key in raw}
    kept = dict(essential)
    for key, value in raw.items():
        try:
            field = {key: salvaged(value) if key == "reply_to_message" else value}
            Message.de_json(essential | field)
        except MALFORMED:
            field = {} if _ABOUT.fullmatch(key) else {_UNREADABLE: key}
            if key == "forward_origin":  # the words must not become the sender's own
                field = {key: {"type": "hidden_user", "sender_user_name": "someone", "date": raw["date"]}}
        kept |= field
    return kept


def read_message(message: Message, me: Author, known_as: str | None) -> Inbound | None:
    """None for a notice, such as that someone joined."""
    read = _content(message, _place(message, known_as))
    if not (read.whole_text or read.attachments or read.unknown):
        return None
    named = _named(message) if read.forwarded is None else set()
    mine = {me.id, f"@{me.username}".lower()}
    in_pieces = message.forward_origin or utf16_units(message.text or "") >= _SPLIT_UNITS
    read = replace(
        read,
        text=_without_address(read.text, me.username),
        mentioned=bool(named & mine),
        mentions_others=bool(named - mine),
        quote=_quote(message, read.place),
        batch=message.media_group_id or ("" if in_pieces else None),
    )
    if not (other := message.external_reply):
        return read
    # A quote from another chat has no author here, so it is as good as a forward.
    quoted = (read.forwarded, message.quote.text if message.quote else "", _shared(other), _source(other.origin))
    return replace(read, forwarded="\n".join(filter(None, quoted)), attachments=read.attachments + _files(other))


def _content(message: Message, place: Place) -> Inbound:
    text = _text(message)
    shared = _shared(message)
    in_rich = (file for node in _rich_nodes(message) for file in _files_in(node))
    files = (*_files(message), *in_rich)
    unknown = next((kind for kind in _UNREAD if getattr(message, kind)), message.api_kwargs.get(_UNREADABLE, ""))
    origin = message.forward_origin
    return Inbound(
        id=str(message.message_id),
        place=place,
        author=_author(message),
        text="" if origin else text,
        at=message.date.timestamp(),
        attachments=files,
        forwarded=f"{text}\n{_source(origin)}".lstrip() if origin else None,
        shared=shared,
        unknown=unknown or ("" if text or shared or files else _unknown_kind(message)),
    )


def _unknown_kind(message: Message) -> str:
    fields = [key for key, value in message.to_dict().items() if value is not False and not _ABOUT.fullmatch(key)]
    return "" if any(map(_NOTICE.fullmatch, fields)) else ", ".join(fields) or "unnamed"


def _source(origin: MessageOrigin) -> str:
    match origin:
        case MessageOriginUser():
            return f"(from {origin.sender_user.full_name})"
        case MessageOriginChat(sender_chat=chat) | MessageOriginChannel(chat=chat):
            return f"(from {chat.title})"
    return f"(from {getattr(origin, 'sender_user_name', 'someone')})"


def read_press(query: CallbackQuery, command: str, known_as: str | None) -> Inbound | None:
    if not isinstance(query.message, Message):
        return None
    place = _place(query.message, known_as)
    author = author_of(query.from_user)
    # In whole seconds, like a message's date, so that what is typed next does not sort before it.
    return Inbound(f"press:{query.id}", place, author, command, int(time.time()), mentioned=True, pressed=True)


def _place(message: Message, known_as: str | None) -> Place:
    # Outside a topic, `message_thread_id` names a chain of replies, which is no conversation of its own.
    general = GENERAL_TOPIC if message.chat.is_forum else None
    topic = str(message.message_thread_id) if message.is_topic_message else general
    return place_of(str(message.chat.id), topic, known_as=known_as, name=message.chat.title or "")


def _author(message: Message) -> Author:
    # For an anonymous admin or a channel, `from` is a stand-in that all of them share.
    if message.from_user and not message.sender_chat:
        return author_of(message.from_user)
    chat = message.sender_chat or message.chat
    return Author(str(chat.id), chat.title or "", chat.username or "")


def _entities(message: Message) -> dict[MessageEntity, str]:
    return message.parse_entities() if message.text else message.parse_caption_entities()


def _named(message: Message) -> set[str]:
    """Whom the message addresses, as ids and lower-case @names."""
    named = set()
    for entity, text in _entities(message).items():
        if entity.user:
            named.add(str(entity.user.id))
        elif entity.type in (MessageEntity.MENTION, MessageEntity.BOT_COMMAND) and "@" in text:
            named.add(text[text.index("@") :].lower())
    for node in _rich_nodes(message):
        if node.get("type") == "mention":
            named.add(f"@{node['username'].removeprefix('@')}".lower())
        elif node.get("type") == "text_mention":
            named.add(str(node["user"]["id"]))
    return named


def _rich_nodes(message: Message) -> list[Json]:
    return list(rich_nodes(message.api_kwargs.get("rich_message")))


def _without_address(text: str, username: str) -> str:
    address = rf"@{re.escape(username)}(?![a-z0-9_])"
    return re.sub(rf"^(/\w+){address}|^{address}[\s,:]*(?=\S)", r"\1", text, count=1, flags=re.IGNORECASE)


def _text(message: Message) -> str:
    if text := message.text or message.caption:
        hidden = [f"\n[{label}: {entity.url}]" for entity, label in _entities(message).items() if entity.url]
        return text + "".join(hidden)
    return rich_text(message.api_kwargs.get("rich_message", {}))


def _shared(message: Message | ExternalReplyInfo) -> str:
    if spot := message.venue.location if message.venue else message.location:
        venue = f"{message.venue.title}, {message.venue.address}, " if message.venue else ""
        kind = "Live location, as it was at first" if spot.live_period else "Location"
        return f"[{kind}: {venue}{spot.latitude}, {spot.longitude}]"
    if contact := message.contact:
        name = f"{contact.first_name} {contact.last_name or ''}".rstrip()
        facts = dict.fromkeys([name, contact.phone_number, *_CARD_FACTS.findall(contact.vcard or "")])
        return f"[Contact: {', '.join(facts)}]"
    if poll := message.poll:
        options = (f"{it.text}, votes: {it.voter_count}" if poll.total_voter_count else it.text for it in poll.options)
        return f"[{'Closed poll' if poll.is_closed else 'Poll'}: {poll.question} ({' / '.join(options)})]"
    if checklist := message.checklist:
        tasks = (f"- [{'x' if task.completion_date else ' '}] {task.text}" for task in checklist.tasks)
        return "\n".join((f"[Checklist: {checklist.title}]", *tasks))
    if dice := message.dice:
        return f"[{dice.emoji} {dice.value}]"
    return f"[Sticker {message.sticker.emoji or ''}]" if message.sticker else ""


def _files(message: Message | ExternalReplyInfo) -> tuple[Attachment, ...]:
    return _files_in(message.to_dict())


def _files_in(holder: Json) -> tuple[Attachment, ...]:
    """A message and a block of a rich message hold a file under the same names."""
    if sizes := holder.get("photo"):
        photo = max(sizes, key=lambda size: size["width"])
        return (Attachment(photo["file_id"], "photo.jpg", "image/jpeg", photo.get("file_size")),)
    if voice := holder.get("voice") or holder.get("voice_note"):
        kind = voice.get("mime_type", "audio/ogg")
        return (Attachment(voice["file_id"], "voice.ogg", kind, voice.get("file_size"), voice=True),)
    if note := holder.get("video_note"):
        return (Attachment(note["file_id"], "video.mp4", "video/mp4", note.get("file_size")),)
    if file := holder.get("document") or holder.get("audio") or holder.get("video") or holder.get("animation"):
        name = file.get("file_name", "")
        return (Attachment(file["file_id"], name, file.get("mime_type", ""), file.get("file_size")),)
    return ()


def _quote(message: Message, place: Place) -> Quote | None:
    parent = message.reply_to_message
    # Every message in a topic "replies" to the notice that opened it.
    if parent is None or parent.forum_topic_created:
        return None
    read = _content(parent, place)
    if part := message.quote:
        read = replace(read, text=part.text) if read.forwarded is None else replace(read, forwarded=part.text)
    return Quote(read.id, read.author, read.whole_text, read.attachments)
