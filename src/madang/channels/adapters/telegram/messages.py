"""Telegram's messages as the gateway's."""

import re
import time

from telegram import CallbackQuery, Message, MessageEntity, User

from madang.channels.adapters.telegram import GENERAL_TOPIC, place_of
from madang.channels.contract import Attachment, Author, Inbound, Place, Quote
from madang.core.outside import mark_forwarded


def author_of(user: User) -> Author:
    return Author(str(user.id), user.full_name, user.username or "", bot=user.is_bot)


def read_message(message: Message, me: Author, known_as: str | None) -> Inbound | None:
    """None for a notice, such as that someone joined."""
    text = _text(message)
    attachments = _attachments(message)
    if not text and not attachments:
        return None
    forwarded = text if message.forward_origin else None
    named = _named(message) if forwarded is None else set()
    mine = {me.id, f"@{me.username}".lower()}
    return Inbound(
        id=str(message.message_id),
        place=_place(message, known_as),
        author=_author(message),
        text=_without_address(text, me.username) if forwarded is None else "",
        at=message.date.timestamp(),
        mentioned=bool(named & mine),
        mentions_others=bool(named - mine),
        quote=_quote(message),
        attachments=attachments,
        forwarded=forwarded,
    )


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
    return named


def _without_address(text: str, username: str) -> str:
    address = rf"@{re.escape(username)}(?![a-z0-9_])"
    return re.sub(rf"^(/\w+){address}|^{address}[\s,:]*(?=\S)", r"\1", text, count=1, flags=re.IGNORECASE)


def _text(message: Message) -> str:
    if text := message.text or message.caption:
        hidden = [f"\n[{label}: {entity.url}]" for entity, label in _entities(message).items() if entity.url]
        return text + "".join(hidden)
    if spot := message.location:
        venue = f"{message.venue.title}, {message.venue.address}, " if message.venue else ""
        return f"[Location: {venue}{spot.latitude}, {spot.longitude}]"
    if contact := message.contact:
        return f"[Contact: {contact.first_name} {contact.last_name or ''}".rstrip() + f", {contact.phone_number}]"
    if poll := message.poll:
        return f"[Poll: {poll.question} ({' / '.join(option.text for option in poll.options)})]"
    if dice := message.dice:
        return f"[{dice.emoji} {dice.value}]"
    return f"[Sticker {message.sticker.emoji or ''}]" if message.sticker else ""


def _attachments(message: Message) -> tuple[Attachment, ...]:
    if message.photo:
        photo = max(message.photo, key=lambda size: size.width)
        return (Attachment(photo.file_id, "photo.jpg", "image/jpeg", photo.file_size),)
    if voice := message.voice:
        return (Attachment(voice.file_id, "voice.ogg", voice.mime_type or "audio/ogg", voice.file_size, voice=True),)
    if note := message.video_note:
        return (Attachment(note.file_id, "video.mp4", "video/mp4", note.file_size),)
    if file := message.document or message.audio or message.video or message.animation:
        return (Attachment(file.file_id, file.file_name or "", file.mime_type or "", file.file_size),)
    return ()


def _quote(message: Message) -> Quote | None:
    parent = message.reply_to_message
    # Every message in a topic "replies" to the notice that opened it.
    if parent is None or parent.forum_topic_created:
        return None
    text = message.quote.text if message.quote else _text(parent)
    return Quote(str(parent.message_id), _author(parent), mark_forwarded(text) if parent.forward_origin else text)
