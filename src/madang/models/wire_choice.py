"""Chooses between OpenAI's two APIs when `openai` has been moved to another address, which may have only one."""

import re

from madang.core.models import ModelError
from madang.models.providers import OPENAI, RESPONSES
from madang.models.wire import Call

_OWN_MODEL = re.compile(r"gpt-\d|\bo\d|codex")
# Servers answer an unknown route with almost any status, or with a web page.
_NO_SUCH_ROUTE = ("not_found", "malformed")
_MAYBE_NO_SUCH_ROUTE = (*_NO_SUCH_ROUTE, "request", "overloaded", "auth")


class WireChoice:
    """The API that one call is on."""

    def __init__(self, call: Call, answered_on: str) -> None:
        moved = not re.match(r"https://([\w-]+\.)?api\.openai\.com/", call.base_url)
        self._open = call.model.provider == "openai" and call.api == RESPONSES and moved
        self._has_responses = answered_on == RESPONSES
        self._first_error: ModelError | None = None
        self.api = call.api
        if self._open:
            # Another maker's model gains nothing by Responses, and many servers have only a part of that API.
            self.api = answered_on or (RESPONSES if _OWN_MODEL.search(call.model.id) else OPENAI)

    def is_redirected(self, error: ModelError) -> bool:
        """Whether Chat Completions says to use Responses, and the server may have it."""
        lacking = self._first_error is not None and self._first_error.kind in _NO_SUCH_ROUTE
        return self._open and self.api == OPENAI and "/responses" in error.detail and not lacking

    def switch(self, error: ModelError) -> None:
        """Move to the other API, or raise the error that says most."""
        if self._first_error and self.api == RESPONSES and error.kind in _NO_SUCH_ROUTE:
            self.api = OPENAI  # it pointed to an API that it does not pass on
            self._first_error = error
            return
        if first := self._first_error:
            wrong_api = error.kind in _NO_SUCH_ROUTE or self.is_redirected(error)
            raise first if wrong_api and first.kind not in _NO_SUCH_ROUTE else error
        untried = self._open and self.api == RESPONSES and not self._has_responses
        if self.is_redirected(error):
            self.api = RESPONSES
        elif untried and error.kind in _MAYBE_NO_SUCH_ROUTE and error.retry_after is None:
            self.api = OPENAI
        else:
            raise error
        self._first_error = error
