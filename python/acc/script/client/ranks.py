"""The ranks' processes, and the one channel that leads to them."""

import os
import re
import signal
import socket
import subprocess
import tempfile

from acc.errors import AccError, RankError
from acc.script.client.channel import Channel
from acc.script.client.compiler import Machine
from acc.script.messages import tell
from acc.script.session import SESSION
from acc.script.settings import Settings

_SECONDS_TO_END = 10
_EXIT_BAD_INPUT = 2
_NOTICE = re.compile(r"^(?:(note|warning): |(?=Checking ))(.*)\n", re.M)


def _is_interrupted() -> bool:
    return any(number == signal.SIGINT for number, _ in SESSION.thread.held_signals)


class Ranks:
    """acc-launch watches over them. They end when the channel closes, however that happens."""

    def __init__(self, settings: Settings, machine: Machine) -> None:
        own, other = socket.socketpair()
        self._channel = Channel(own, self.relay_notices)
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._relayed = 0
        """How many bytes of the log have been searched for notices."""
        self.loss: str | None = None
        """Why they can no longer be used."""
        self.have_failed = False
        """And were not just ended, or given up."""
        launch = [str(settings.tools / "acc-launch"), f"--num_processes={machine.devices}"]
        launch += settings.only("--timeout", "--share-gpu")
        keeps_snapshots = "--max-restarts" in settings.values
        snapshots = [int(settings.environment["ACC_SNAPSHOTS"])] if keeps_snapshots else []
        with other:
            self._supervisor = subprocess.Popen(
                [*launch, machine.runtime, "--serve", str(other.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[other.fileno(), *snapshots],
                env=settings.environment,
                process_group=0,  # Ctrl-C is the script's, which may still want to save.
            )
        try:
            self._start(machine, profiles="--profile" in settings.values)
        except BaseException:
            self.close()
            raise

    def _start(self, machine: Machine, profiles: bool) -> None:
        with self as channel:
            place = {
                x: getattr(machine, x) for x in ("target", "arch", "plugin", "mesh", "offload_dir")
            }
            channel.send("start", memory_limit=machine.memory_limit, profiles=profiles, **place)
            # Another machine may take long to come.
            channel.await_reply(lambda: not _is_interrupted())
            if _is_interrupted():
                self._supervisor.send_signal(signal.SIGINT)
                raise KeyboardInterrupt
            if error := channel.receive().get("error"):
                raise AccError(error)
        self.relay_notices()

    def __enter__(self) -> Channel:
        """Raises RankError, with the cause, if the ranks are lost, now or within the block."""
        if self.loss:
            raise RankError(self.loss)
        return self._channel

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ConnectionError):
            raise self._cause() from None

    def relay_notices(self) -> None:
        """All else that the ranks say is kept for the error that follows it."""
        new = os.pread(self._log.fileno(), 1 << 16, self._relayed)
        whole_lines = new[: new.rfind(b"\n") + 1]
        self._relayed += len(whole_lines)
        for kind, notice in _NOTICE.findall(whole_lines.decode(errors="replace")):
            tell(notice, kind or "note")

    def disown(self, reason: str) -> None:
        self.loss, self.have_failed = self.loss or reason, False
        self._channel.close()

    def close(self) -> None:
        self.disown("the ranks have ended")
        try:
            self._supervisor.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._supervisor.kill()
            self._supervisor.wait()
        self._log.close()

    def _cause(self) -> AccError:
        """The supervisor ends, and says why."""
        try:
            status = self._supervisor.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self.disown("lost the connection to rank 0")
            self.have_failed = True
            return RankError(self.loss)
        self.relay_notices()
        self._log.seek(0)
        said = _NOTICE.sub("", self._log.read()).strip().replace("acc-launch: error: ", "")
        self.disown(said or f"the ranks' supervisor ended with status {status}")
        self.have_failed = True
        return (AccError if status == _EXIT_BAD_INPUT else RankError)(self.loss)
