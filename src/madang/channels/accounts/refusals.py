"""Spaces out the logins of an account whose token or password is refused: services lock or ban one that insists."""

import time

from madang.core.delivery import DeliveryError
from madang.system.backoff import backoff

FIRST_PAUSE_SECONDS = 60.0
LONGEST_PAUSE_SECONDS = 1800.0


class TokenRefusals:
    """Receiving and sending can be refused apart, as a mailbox's IMAP and SMTP are."""

    def __init__(self) -> None:
        self.receiving = False
        self.sending = ""  # what the service said
        self._tries = 0
        self._next_try = 0.0

    def pause(self) -> float:
        """Count a try, and return the seconds until the next."""
        self._tries += 1
        seconds = backoff(self._tries, first=FIRST_PAUSE_SECONDS, longest=LONGEST_PAUSE_SECONDS, factor=4)
        self._next_try = time.monotonic() + seconds
        return seconds

    def link_refused(self) -> float:
        """The seconds until the link's next try. A post that met the same refusal first does not lengthen them."""
        if not self.receiving:
            self._tries = 0
        self.receiving = True
        return self.pause()

    def admit_post(self) -> None:
        """After a refused post, one more goes in each pause, or none while the link is trying the token itself."""
        if not self.sending:
            return
        if self.receiving or time.monotonic() < self._next_try:
            raise DeliveryError(self.sending)
        self.pause()

    def post_refused(self, problem: str) -> None:
        if not (self.sending or self.receiving):
            self.pause()
        self.sending = problem

    def clear(self) -> None:
        self.receiving = False
        self.sending = ""
        self._tries = 0
