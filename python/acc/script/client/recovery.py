"""Takes new ranks to where the lost ones were: a snapshot, and then the requests since, again.

Calls repeat bit for bit, so the script cannot tell.
"""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

from acc.errors import RankError
from acc.script.client.channel import Channel, Reply

Attachments = Callable[[], Sequence[bytes | memoryview]]

_TIME_PER_SNAPSHOT = 50
"""The script runs for so many times as long as the last snapshot took."""
_LEAST_SECONDS = 2.0
_PATIENCE_FOR_A_STEP = 4


@dataclasses.dataclass
class _Request:
    kind: str
    fields: dict[str, Any]
    attachments: Attachments = tuple
    replies: dict[str, Reply] | None = None
    """Of a call."""


class Journal:
    def __init__(self, restarts: int) -> None:
        self.restarts, self.most_restarts = 0, restarts
        self.snapshot = 0
        self._requests: list[_Request] = []
        self._last, self._interval = time.monotonic(), 0.0

    def add(
        self,
        kind: str,
        fields: dict[str, Any],
        attachments: Attachments = tuple,
        replies: dict[str, Reply] | None = None,
    ) -> None:
        self._requests.append(_Request(kind, fields, attachments, replies))

    def is_due(self, ends_step: bool) -> bool:
        """Between steps, all that matters has a replica. Within one, activations have none."""
        interval = self._interval if ends_step else _PATIENCE_FOR_A_STEP * self._interval
        return time.monotonic() - self._last > max(interval, 0 if ends_step else _LEAST_SECONDS)

    def begin_at(self, description: bytes, programs: dict[int, bytes], seconds: float) -> None:
        """Once the ranks have kept the next snapshot."""
        self.snapshot += 1
        self._requests = [
            *(_Request("load", {"function": x}, _just(y)) for x, y in programs.items()),
            _Request("restore", {"snapshot": self.snapshot}, _just(description)),
        ]
        self._last = time.monotonic()
        self._interval = max(_TIME_PER_SNAPSHOT * seconds, _LEAST_SECONDS)

    def replay(self, channel: Channel) -> None:
        """Calls whose results the script has yet to get are left running."""
        self._interval = 0  # A machine that is new has no snapshot.
        for request in self._requests:
            _ask(channel, request.kind, *request.attachments(), **request.fields)
            if request.replies and "finish" in request.replies:
                _ask(channel, "finish", function=request.fields["function"])


def _just(attachment: bytes) -> Attachments:
    return lambda: [attachment]


class Irrecoverable(RankError):
    """More attempts would fare no better."""


def _ask(channel: Channel, kind: str, *attachments: bytes | memoryview, **fields: Any) -> None:
    channel.send(kind, *attachments, **fields)
    if error := channel.receive().get("error"):
        raise Irrecoverable(f"the new ranks cannot go on: {error}")
