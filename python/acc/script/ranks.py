"""The ranks' processes, and the commands that runtime/Serve.cpp takes."""

import contextlib
import ctypes
import enum
import errno
import os
import re
import select
import signal
import socket
import struct
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import torch

from acc.errors import AccError, RankError
from acc.script.admission import Admission
from acc.script.compiler import Machine
from acc.script.messages import tell
from acc.script.settings import Settings

_SECONDS_TO_END = 10
_PATIENCE_MS = 500
_NOTICE = re.compile(r"^(?:(note|warning): |(?=Checking ))(.*)\n", re.M)
_LINK_FAILURES = (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)


class Command(enum.IntEnum):
    WRITE = 0
    CLEAR = 1
    READ = 2
    LOAD = 3
    CALL = 4
    BEGIN = 5


def memory_of(dense: torch.Tensor) -> memoryview:
    """Good for as long as the tensor lives."""
    if not dense.is_cpu:
        raise ValueError(f"the memory of a tensor on {dense.device} is not the host's")
    if not dense.nbytes:
        return memoryview(bytearray())
    return memoryview((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())).cast("B")


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back, so that a script that catches it finds the ranks in order."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


class Ranks:
    """acc-launch watches over them. They end when their sockets close, however that happens."""

    def __init__(self, settings: Settings, machine: Machine) -> None:
        pairs = [socket.socketpair() for _ in range(machine.devices // settings.machines)]
        self._sockets = [own for own, _ in pairs]
        """This machine's ranks come first."""
        theirs = [other.fileno() for _, other in pairs]
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._relayed = 0
        """How many bytes of the log have been searched for notices."""
        self.loss: str | None = None
        """Why they can no longer be used."""
        launch = [str(settings.tools / "acc-launch"), f"--num_processes={machine.devices}"]
        launch += settings.flags("timeout", "share_gpu")
        self._supervisor = subprocess.Popen(
            [*launch, machine.runtime, "--serve", *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=theirs,
            env=settings.environment,
            process_group=0,  # Ctrl-C is the script's, which may still want to save.
        )
        for own, other in pairs:
            own.setblocking(False)
            other.close()
        try:
            self._begin(settings, machine)
        except BaseException:
            self.close()
            raise

    def _begin(self, settings: Settings, machine: Machine) -> None:
        if settings.machines == 1:
            self._send_setup(machine, 0, "-")
        else:
            with contextlib.closing(Admission(settings.environment["ACC_MAIN_ADDRESS"])) as door:
                self._send_setup(machine, door.port, door.secret)
                with self._watching(0):
                    self._sockets += door.admit(range(len(self), machine.devices), self._sockets[0])
        rooms = [bytearray(8) for _ in self._sockets]
        for rank, room in enumerate(rooms):
            self.receive(rank, memoryview(room))
        self.arena_bytes = min(int.from_bytes(room, "little") for room in rooms)
        self.relay_notices()

    def relay_notices(self) -> None:
        """All else that the ranks say is kept for the error that follows it."""
        new = os.pread(self._log.fileno(), 1 << 16, self._relayed)
        whole_lines = new[: new.rfind(b"\n") + 1]
        self._relayed += len(whole_lines)
        for kind, notice in _NOTICE.findall(whole_lines.decode(errors="replace")):
            tell(notice, kind or "note")

    def _send_setup(self, machine: Machine, port: int, secret: str) -> None:
        axes = (word for axis in machine.mesh.axes for word in axis)
        words = machine.arch, machine.memory_limit or 2**62, port, secret, *axes
        setup = " ".join(map(str, words)).encode()
        self.send(0, Command.BEGIN, 0, len(setup), setup)

    def __len__(self) -> int:
        return len(self._sockets)

    def send(self, rank: int, command: Command, subject: int, size: int, *parts: Any) -> None:
        with self._watching(rank):
            for part in (struct.pack("<3q", command, subject, size), *parts):
                rest = memoryview(part)
                while rest:
                    try:
                        rest = rest[self._sockets[rank].send(rest, socket.MSG_NOSIGNAL) :]
                    except BlockingIOError:
                        self._await(rank, select.POLLOUT)

    def await_reply(self, rank: int) -> None:
        """Takes no byte, so it may be interrupted."""
        with self._watching(rank):
            self._await(rank, select.POLLIN)

    def receive(self, rank: int, space: memoryview) -> None:
        with self._watching(rank):
            while space:
                try:
                    count = self._sockets[rank].recv_into(space)
                except BlockingIOError:
                    self._await(rank, select.POLLIN)
                    continue
                if count == 0:
                    raise ConnectionResetError
                space = space[count:]

    def _await(self, rank: int, event: int) -> None:
        """A cut link closes no socket. The supervisor notices it, and rank 0's closes then."""
        poller = select.poll()
        poller.register(self._sockets[0], select.POLLRDHUP)
        poller.register(self._sockets[rank], event)
        # A signal that another thread takes is only handled once the wait ends.
        while not (ready := dict(poller.poll(_PATIENCE_MS))):
            self.relay_notices()
        if self._sockets[rank].fileno() not in ready:
            raise ConnectionResetError

    def disown(self, reason: str) -> None:
        self.loss = self.loss or reason
        for own in self._sockets:
            own.close()

    def close(self) -> None:
        self.disown("the ranks have ended")
        try:
            self._supervisor.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._supervisor.kill()
            self._supervisor.wait()
        self._log.close()

    @contextlib.contextmanager
    def _watching(self, rank: int) -> Iterator[None]:
        if self.loss:
            raise RankError(self.loss)
        try:
            yield
        except OSError as error:
            # A signal's handler may have raised it.
            if not isinstance(error, ConnectionError) and error.errno not in _LINK_FAILURES:
                raise
            raise self._cause(rank) from None

    def _cause(self, rank: int) -> AccError:
        """Unless only a connection has failed, the supervisor ends, and says why."""
        try:
            status = self._supervisor.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self.disown(f"lost the connection to rank {rank}")
            return RankError(self.loss)
        self.relay_notices()
        self._log.seek(0)
        said = _NOTICE.sub("", self._log.read()).strip().replace("acc-launch: error: ", "")
        self.disown(said or f"the ranks' supervisor ended with status {status}")
        return (AccError if status == 2 else RankError)(self.loss)
