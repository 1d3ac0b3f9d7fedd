"""The fake Slack's workspace and its Web API methods, with the real service's scopes, limits and errors."""

import json
import mimetypes
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from madang.channels.adapters.slack import BOT_SCOPES
from madang.core.codec import Json
from madang.testing.channels.loopback import LoopbackService, links_in
from madang.testing.channels.service import Upload

PAGE_SIZE = 100  # Slack may return fewer items than were asked for
_SCOPES = {
    "assistant": "chat:write",
    "bots.info": "users:read",
    "chat": "chat:write",
    "conversations.history": "channels:history",
    "conversations.replies": "channels:history",
    "conversations.info": "channels:read",
    "conversations.members": "channels:read",
    "conversations.open": "im:write",
    "users.conversations": "channels:read",
    "users.info": "users:read",
    "reactions": "reactions:write",
    "files.info": "files:read",
    "files": "files:write",
}
_EMOJI = {"+1", "thumbsup", "eyes", "heart", "joy", "wave", "tada", "white_check_mark", "thinking_face", "flag-kr"}


class SlackRefusal(Exception):
    """Answered as HTTP 200 with `ok: false`."""


@dataclass
class App:
    """One Slack app and its tokens."""

    name: str
    user: str
    bot: str
    bot_token: str
    app_token: str
    scopes: set[str] = field(default_factory=lambda: set(BOT_SCOPES))


@dataclass
class Chat:
    """One channel or direct chat."""

    name: str
    members: set[str] | None = None  # None: everyone
    messages: list[Json] = field(default_factory=list)

    def has(self, app: App) -> bool:
        return self.members is None or app.user in self.members


class Workspace:
    """The fake Slack's users, chats and methods."""

    def __init__(self, service: LoopbackService, announce: Callable[[str, Json], None]) -> None:
        self._service = service
        self.apps: dict[str, App] = {}
        self.users: dict[str, str] = {}  # id -> name
        self.chats: dict[str, Chat] = {}
        self.files: dict[str, Upload] = {}
        self.statuses: dict[str, str] = {}  # by thread
        self.calls: Counter[str] = Counter()
        self._announce = announce
        self._last_micros = 0

    def user(self, name: str) -> str:
        user = "U" + name.encode().hex().upper()
        self.users.setdefault(user, name)
        return user

    def app(self, name: str) -> App:
        user = self.user(f"{name}-bot")
        return self.apps.setdefault(name, App(name, user, f"B{user}", f"xoxb-{user}", f"xapp-{user}"))

    def room(self, name: str) -> str:
        chat = "C" + name.encode().hex().upper()
        self.chats.setdefault(chat, Chat(name))
        return chat

    def direct(self, app: App, user: str) -> str:
        chat = f"D{app.user}{user}"
        self.chats.setdefault(chat, Chat("", {app.user, user}))
        return chat

    def keep(self, file: Upload) -> Json:
        name = f"F{len(self.files)}"
        self.files[name] = file
        return self._file(name)

    def _file(self, name: str) -> Json:
        file = self.files[name]
        media_type = file.media_type or mimetypes.guess_type(file.name)[0] or ""
        stored = {"id": name, "name": file.name, "mimetype": media_type, "size": len(file.data)}
        voice = {"subtype": "slack_audio"} if file.media_type.startswith("audio/") else {}
        return {**stored, "url_private_download": f"{self._service.url}/files/{name}", **voice}

    def add(self, chat: str, item: Json, thread: str | None = None) -> Json:
        self._last_micros = max(self._last_micros + 1, time.time_ns() // 1000)
        item |= {"type": "message", "ts": "{}.{:06d}".format(*divmod(self._last_micros, 10**6))}
        if thread:
            root = self._message(chat, thread, "thread_not_found")
            root |= {"thread_ts": thread, "latest_reply": item["ts"], "reply_count": root.get("reply_count", 0) + 1}
            item |= {"thread_ts": thread, "parent_user_id": root.get("user")}
        self.chats[chat].messages.append(item)
        self._announce(chat, item)
        return item

    def locate(self, stamp: str) -> tuple[str, Json]:
        return next((name, item) for name, chat in self.chats.items() for item in chat.messages if item["ts"] == stamp)

    def _message(self, chat: str, stamp: object, error: str = "message_not_found") -> Json:
        for item in self.chats[chat].messages:
            if item["ts"] == stamp:
                return item
        raise SlackRefusal(error)

    def _violation(self, error: str) -> SlackRefusal:
        self._service.violations.append(error)
        return SlackRefusal(error)

    def call(self, method: str, token: str, given: Json) -> Json:
        self.calls[method] += 1
        app = next((app for app in self.apps.values() if token in (app.bot_token, app.app_token)), None)
        if not app:
            raise SlackRefusal("invalid_auth")
        if (token == app.app_token) != (method == "apps.connections.open"):
            raise SlackRefusal("not_allowed_token_type")
        if (scope := _SCOPES.get(method) or _SCOPES.get(method.split(".")[0])) and scope not in app.scopes:
            raise SlackRefusal("missing_scope")
        if chat := given.get("channel") or given.get("channel_id"):
            if chat not in self.chats:
                raise SlackRefusal("channel_not_found")
            if not self.chats[chat].has(app) and chat[0] != "C":  # what is private does not exist for others
                raise SlackRefusal("channel_not_found")
            if not self.chats[chat].has(app) and method != "conversations.info":
                raise SlackRefusal("not_in_channel")
        handler: Callable[[App, Json], Json] | None = getattr(self, "_" + method.replace(".", "_").lower(), None)
        if not handler:
            raise self._violation("unknown_method")
        try:
            return handler(app, given)
        except KeyError:
            raise self._violation("invalid_arguments") from None

    def _auth_test(self, app: App, given: Json) -> Json:
        return {"user_id": app.user, "bot_id": app.bot, "user": self.users[app.user], "team_id": "T1"}

    def _apps_connections_open(self, app: App, given: Json) -> Json:
        return {"url": f"{self._service.url.replace('http', 'ws', 1)}/link/{app.name}"}

    def _bots_info(self, app: App, given: Json) -> Json:
        return {"bot": {"id": given["bot"], "app_id": f"A{app.name}"}}

    def _assistant_threads_setstatus(self, app: App, given: Json) -> Json:
        thread = self._message(given["channel_id"], given["thread_ts"], "invalid_thread_ts")["ts"]
        self.statuses[thread] = given["status"]
        return {}

    def _users_info(self, app: App, given: Json) -> Json:
        if not (name := self.users.get(given["user"])):
            raise SlackRefusal("user_not_found")
        return {"user": {"id": given["user"], "name": name, "real_name": name, "profile": {"display_name": name}}}

    def _describe(self, chat: str) -> Json:
        return {"id": chat, "is_im": True} if chat[0] == "D" else {"id": chat, "name": self.chats[chat].name}

    def _users_conversations(self, app: App, given: Json) -> Json:
        return _page("channels", [self._describe(name) for name, chat in self.chats.items() if chat.has(app)], given)

    def _conversations_info(self, app: App, given: Json) -> Json:
        return {"channel": {**self._describe(given["channel"]), "is_member": self.chats[given["channel"]].has(app)}}

    def _conversations_members(self, app: App, given: Json) -> Json:
        return _page("members", sorted(self.chats[given["channel"]].members or self.users), given)

    def _conversations_open(self, app: App, given: Json) -> Json:
        if given["users"] not in self.users:
            raise SlackRefusal("user_not_found")
        return {"channel": {"id": self.direct(app, given["users"])}}

    def _listed(self, given: Json) -> list[Json]:
        hidden = "" if given.get("include_all_metadata") in ("true", "1") else "metadata"
        items = self.chats[given["channel"]].messages
        since = float(given.get("oldest", 0))
        return [
            {key: value for key, value in item.items() if key != hidden}
            for item in items
            if float(item["ts"]) > since or item["ts"] == given.get("ts")
        ]

    def _conversations_history(self, app: App, given: Json) -> Json:
        roots = [item for item in self._listed(given) if item.get("thread_ts", item["ts"]) == item["ts"]]
        return _page("messages", roots[::-1], given)

    def _conversations_replies(self, app: App, given: Json) -> Json:
        root = self._message(given["channel"], given["ts"], "thread_not_found")["ts"]
        replies = [item for item in self._listed(given) if item.get("thread_ts", item["ts"]) == root]
        return _page("messages", replies, given)

    def _content(self, given: Json) -> Json:
        text = given.get("text", "")
        blocks = given.get("blocks") or []
        if not text.strip() and not blocks:
            raise self._violation("no_text")
        # Slack would split or cut a longer post on its own, and refuses a longer edit.
        if len(text.encode()) > 4000:
            raise self._violation("msg_too_long")
        sections = [block["text"]["text"] for block in blocks if block["type"] == "section"]
        buttons = buttons_of(given)
        if (
            len(blocks) > 50
            or not all(0 < len(section) <= 3000 for section in sections)
            or not all(len(button["text"]["text"]) <= 75 and len(button["value"]) <= 2000 for button in buttons)
            or len({button["action_id"] for button in buttons}) < len(buttons)
        ):
            raise self._violation("invalid_blocks")
        self._service.ever_shown.append(text)
        return {"text": text, **{key: given[key] for key in ("blocks", "metadata") if key in given}}

    def _chat_postmessage(self, app: App, given: Json) -> Json:
        item = {"user": app.user, "bot_id": app.bot, **self._content(given)}
        # A bot's links to media unfurl by default, and Slack must fetch a link to learn its kind. An edit unfurls none.
        if given.get("unfurl_links", False) or given.get("unfurl_media", True):
            self._service.previewed += links_in(item["text"])
        self.add(given["channel"], item, given.get("thread_ts"))
        return {"channel": given["channel"], "ts": item["ts"], "message": item}

    def _own(self, app: App, given: Json, error: str) -> Json:
        item = self._message(given["channel"], given["ts"])
        if item.get("user") != app.user:
            raise self._violation(error)
        return item

    def _chat_update(self, app: App, given: Json) -> Json:
        self._own(app, given, "cant_update_message").update(self._content(given))
        return {"ts": given["ts"]}

    def _chat_delete(self, app: App, given: Json) -> Json:
        self.chats[given["channel"]].messages.remove(self._own(app, given, "cant_delete_message"))
        return {"ts": given["ts"]}

    def _reactions_add(self, app: App, given: Json) -> Json:
        reactions = self._message(given["channel"], given["timestamp"]).setdefault("reactions", [])
        if given["name"] not in _EMOJI:
            raise SlackRefusal("invalid_name")
        if (reaction := {"name": given["name"], "users": [app.user]}) in reactions:
            raise SlackRefusal("already_reacted")
        reactions.append(reaction)
        return {}

    def _files_info(self, app: App, given: Json) -> Json:
        if given["file"] not in self.files:
            raise SlackRefusal("file_not_found")
        return {"file": self._file(given["file"])}

    def _files_getuploadurlexternal(self, app: App, given: Json) -> Json:
        if int(given["length"]) < 1:
            raise SlackRefusal("invalid_arguments")
        name = self.keep(Upload(given["filename"], "", b""))["id"]
        return {"file_id": name, "upload_url": f"{self._service.url}/upload/{name}"}

    def _files_completeuploadexternal(self, app: App, given: Json) -> Json:
        files = [self._file(file["id"]) for file in json.loads(given["files"])]
        item = {"user": app.user, "bot_id": app.bot, "text": "", "files": files}
        self.add(given["channel_id"], item, given.get("thread_ts"))
        return {"files": files}


def buttons_of(item: Json) -> list[Json]:
    return [button for block in item.get("blocks") or () if block["type"] == "actions" for button in block["elements"]]


def _page(key: str, items: list[Json] | list[str], given: Json) -> Json:
    start = int(given.get("cursor") or 0)
    end = start + min(int(given.get("limit", PAGE_SIZE)), PAGE_SIZE)
    more = end < len(items)
    return {key: items[start:end], "has_more": more, "response_metadata": {"next_cursor": str(end) if more else ""}}
