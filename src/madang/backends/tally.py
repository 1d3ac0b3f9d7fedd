"""What a CLI or ACP backend has used: its own reports, and estimates for as long as it has given none."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from madang.core.messages import Usage
from madang.core.models import MAYBE_BILLED, ModelError, ModelRequest
from madang.core.tokens import prompt_tokens, text_size


def _estimate(input: int, output: int) -> Usage:
    return Usage(input, output, estimated=input + output)


class Tally:
    """The usage of one turn, handed to the meter each time that the program stops to ask, ends or fails."""

    def __init__(self) -> None:
        self._due = Usage()
        self._estimated = Usage()  # charged so far in place of a report
        self._streamed = 0.0  # tokens of output that no report covers yet
        self.written = 0.0  # tokens of output in this stretch

    def streamed(self, text: str) -> None:
        tokens = sum(text_size(text))
        self._streamed += tokens
        self.written += tokens

    def forget_streamed(self) -> None:
        self._streamed = 0

    def reported(self, usage: Usage) -> None:
        self._due += usage

    def broke_off(self) -> None:
        """The count of a call's output comes at its end, so there will be none."""
        self._due += _estimate(0, round(self._streamed))
        self._streamed = 0

    @contextmanager
    def stretch(
        self, request: ModelRequest, report: Callable[[Usage], None], *, counts_each_call: bool
    ) -> Iterator[None]:
        """Around the wait for the program. Unless it `counts_each_call`, its one report covers the whole turn."""
        self.written = 0
        try:
            yield
        except BaseException as error:
            refused = isinstance(error, ModelError) and error.kind not in MAYBE_BILLED and not self._streamed
            if counts_each_call and self._due.total:
                self.broke_off()
            elif self._due.total or not refused:
                self._estimate_or_correct(request)
            raise
        else:
            if not counts_each_call:
                self._estimate_or_correct(request)
        finally:
            report(self._due)
            self._due = Usage()

    def _estimate_or_correct(self, request: ModelRequest) -> None:
        if self._due.total:
            self._due += _estimate(-self._estimated.input, -self._estimated.output)
            self._estimated = Usage()
        else:
            estimate = _estimate(prompt_tokens(request), round(self._streamed))
            self._due += estimate
            self._estimated += estimate
        self._streamed = 0
