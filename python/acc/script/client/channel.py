"""Messages on a socket, framed as include/acc/Program/Requests.h says."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps these, at ten times the cost.
import contextlib
import json
import select
import signal
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any

from acc.script.session import SESSION

Reply = dict[str, Any]
"""Its attachments are under "attachments"."""

_PATIENCE_MS = 500
_LONGEST_JOINED = 1 << 16
_HELD = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGALRM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds signals back, so that their handlers find the channel in order."""
    thread = SESSION.thread
    if thread.holds_signals or threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {x: y for x in _HELD if callable(y := _signal.getsignal(x))}
    held: list[Any] = []
    try:
        for number in handlers:
            _signal.signal(number, lambda *arguments: held.append(arguments))
        thread.holds_signals = True
        yield
    finally:
        thread.holds_signals = False
        for number, handler in reversed(handlers.items()):
            _signal.signal(number, handler)
        for number, frame in held:
            handlers[number](number, frame)


class Channel:
    """Its methods raise ConnectionError once the other end has closed."""

    def __init__(
        self, own: socket.socket, while_waiting: Callable[[], None] = lambda: None
    ) -> None:
        own.setblocking(True)
        self._socket, self._while_waiting = own, while_waiting
        self._unread = memoryview(b"")
        """A short message takes one system call, not one for each of its parts."""

    def close(self) -> None:
        self._socket.close()

    def send(self, kind: str, *attachments: bytes | memoryview, **fields: Any) -> None:
        parts = json.dumps({"kind": kind, **fields}).encode(), *attachments
        sizes = [len(part) for part in parts]
        all_parts = struct.pack(f"<{len(parts) + 1}Q", len(parts), *sizes), *parts
        for part in [b"".join(all_parts)] if sum(sizes) < _LONGEST_JOINED else all_parts:
            self._socket.sendall(part, socket.MSG_NOSIGNAL)

    def await_reply(self, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Takes no byte, so it may be interrupted."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        # A signal that another thread takes is only handled once the wait ends.
        while is_wanted() and not self._unread and not poller.poll(_PATIENCE_MS):
            self._while_waiting()

    def receive(self) -> Reply:
        self.await_reply()
        self._unread = self._unread or memoryview(self._socket.recv(_LONGEST_JOINED))
        (count,) = struct.unpack("<Q", self._read(8))
        body, *attachments = map(self._read, struct.unpack(f"<{count}Q", self._read(8 * count)))
        return {**json.loads(body), "attachments": attachments}

    def _read(self, size: int) -> bytearray:
        space = memoryview(data := bytearray(size))
        at_hand, self._unread = self._unread[:size], self._unread[size:]
        space[: len(at_hand)], space = at_hand, space[len(at_hand) :]
        while space:
            if not (count := self._socket.recv_into(space)):
                raise ConnectionResetError
            space = space[count:]
        return data
