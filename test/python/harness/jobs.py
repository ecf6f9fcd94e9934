"""Jobs that run while a test does things to them."""

import contextlib
import subprocess
import time

import psutil

from harness.tools import HANG_SECONDS


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the job hangs"
        time.sleep(0.01)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Job:
    """`out` is the folder of its log."""

    def __init__(self, acc, command, out):
        self.out, self.errors = out, acc.new_path("errors")
        with self.errors.open("w") as errors:
            self.launcher = acc.start(*command, stdout=errors, stderr=errors)
        self.ranks = []

    def wait_for(self, condition):
        def reached():
            assert self.launcher.poll() is None, self.errors.read_text()
            return condition()

        wait_until(reached)

    def find_ranks(self, count=2):
        self.ranks = psutil.Process(self.launcher.pid).children()
        return len(self.ranks) == count

    def steps_logged(self):
        log = self.out / "metrics.jsonl"
        return log.read_bytes().count(b"\n") if log.exists() else 0

    def wait_for_step(self, step):
        self.wait_for(lambda: self.steps_logged() >= step)

    def rank(self, number):
        (process,) = (rank for rank in self.ranks if rank.environ()["ACC_RANK"] == str(number))
        return process

    def end(self):
        """Waits for every process, and returns the launcher's status and messages."""
        status = self.launcher.wait(HANG_SECONDS)
        wait_until(lambda: not any(map(is_alive, self.ranks)))
        return status, self.errors.read_text()

    def close(self):
        for process in (self.launcher, *self.ranks):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.launcher.wait()


def messages_of(acc, command):
    """Runs a command that must succeed, and returns its standard error."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=acc.folder,
        env=acc.environment,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr
