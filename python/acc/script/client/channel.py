"""Messages on a socket, framed as include/acc/Program/Requests.h says."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps these, at ten times the cost.
import json
import os
import select
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable
from typing import Any

from acc.script.session import SESSION

Reply = dict[str, Any]
"""Its attachments are under "attachments"."""

_PATIENCE_MS = 500
_BRIEF_SECONDS = 5e-4
"""For so long a wait keeps its core awake, since waking it takes longer than a small call does."""
_LONGEST_JOINED = 1 << 16
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_HELD = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGALRM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)


class uninterrupted:  # A generator would take three times as long.
    """Holds signals back, so that their handlers find the channel in order."""

    __slots__ = ("_handlers",)

    def __enter__(self) -> None:
        self._handlers: dict[int, Any] | None = None
        if SESSION.thread.holds_signals or threading.get_ident() != threading.main_thread().ident:
            return
        self._handlers = {x: y for x in _HELD if callable(y := _signal.getsignal(x))}
        try:
            for number in self._handlers:
                _signal.signal(number, self._hold)
        except BaseException:
            self.__exit__()
            raise
        SESSION.thread.holds_signals = True

    def _hold(self, number: int, frame: Any) -> None:
        SESSION.thread.held_signals.append((number, frame))

    def __exit__(self, *error: object) -> None:
        if (handlers := self._handlers) is None:
            return
        SESSION.thread.holds_signals = False
        for number, handler in reversed(handlers.items()):
            _signal.signal(number, handler)
        held, SESSION.thread.held_signals = SESSION.thread.held_signals, []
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
        parts = _encode({"kind": kind, **fields}).encode(), *attachments
        sizes = [len(part) for part in parts]
        all_parts = struct.pack(f"<{len(parts) + 1}Q", len(parts), *sizes), *parts
        for part in [b"".join(all_parts)] if sum(sizes) < _LONGEST_JOINED else all_parts:
            self._socket.sendall(part, socket.MSG_NOSIGNAL)

    def await_reply(self, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Takes no byte, so it may be interrupted."""
        poller, end = select.poll(), time.perf_counter() + _BRIEF_SECONDS
        poller.register(self._socket, select.POLLIN)
        while time.perf_counter() < end:
            if self._unread or poller.poll(0):
                return
            os.sched_yield()
        # A signal that another thread takes is only handled once the wait ends.
        while is_wanted() and not self._unread and not poller.poll(_PATIENCE_MS):
            self._while_waiting()

    def receive(self) -> Reply:
        self.await_reply()
        self._unread = self._unread or memoryview(self._socket.recv(_LONGEST_JOINED))
        (count,) = struct.unpack("<Q", self._read(8))
        body, *attachments = map(self._read, struct.unpack(f"<{count}Q", self._read(8 * count)))
        return {**json.loads(body.decode()), "attachments": attachments}

    def _read(self, size: int) -> bytearray:
        space = memoryview(data := bytearray(size))
        at_hand, self._unread = self._unread[:size], self._unread[size:]
        space[: len(at_hand)], space = at_hand, space[len(at_hand) :]
        while space:
            if not (count := self._socket.recv_into(space)):
                raise ConnectionResetError
            space = space[count:]
        return data
