"""Where the ranks of other machines connect to the script."""

import hmac
import secrets
import select
import socket

_MOST_STRANGERS = 256
_PATIENCE_MS = 500


class Admission:
    """A rank's first bytes are the secret and its number. Any other connection is dropped."""

    def __init__(self, address: str) -> None:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, 0), family=family, backlog=socket.SOMAXCONN)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self.secret = secrets.token_hex(16)
        self._poller = select.poll()
        self._strangers: dict[int, tuple[socket.socket, bytearray]] = {}

    def close(self) -> None:
        self._listener.close()
        for connection, _ in self._strangers.values():
            connection.close()

    def admit(self, ranks: range, lifeline: socket.socket) -> list[socket.socket]:
        """In order. Raises ConnectionError if the lifeline closes before all have come."""
        self._poller.register(self._listener, select.POLLIN)
        self._poller.register(lifeline, select.POLLRDHUP)
        admitted: dict[int, socket.socket] = {}
        while len(admitted) < len(ranks):
            for descriptor, _ in self._poller.poll(_PATIENCE_MS):
                if descriptor == lifeline.fileno():
                    raise ConnectionResetError
                if descriptor == self._listener.fileno():
                    self._accept()
                elif descriptor in self._strangers and (rank := self._hear(descriptor)) is not None:
                    connection = self._dismiss(descriptor)
                    if rank in ranks and rank not in admitted:
                        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        admitted[rank] = connection
                    else:
                        connection.close()
        return [admitted[rank] for rank in ranks]

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        if len(self._strangers) == _MOST_STRANGERS:
            self._dismiss(next(iter(self._strangers))).close()
        connection.setblocking(False)
        self._strangers[connection.fileno()] = connection, bytearray()
        self._poller.register(connection, select.POLLIN)

    def _dismiss(self, descriptor: int) -> socket.socket:
        self._poller.unregister(descriptor)
        return self._strangers.pop(descriptor)[0]

    def _hear(self, descriptor: int) -> int | None:
        """The rank; -1 for what is none; None while more is to come."""
        connection, heard = self._strangers[descriptor]
        size = len(self.secret) + 8
        try:
            more = connection.recv(size - len(heard))
        except BlockingIOError:
            return None
        except OSError:
            return -1
        heard += more
        if len(heard) < size:
            return None if more else -1
        is_ours = hmac.compare_digest(heard[:-8], self.secret.encode())
        return int.from_bytes(heard[-8:], "little") if is_ours else -1
