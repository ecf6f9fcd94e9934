"""Two machines: network namespaces with a link between them, and no way to anywhere else."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.jobs import wait_until

ADDRESSES = ("10.0.0.1", "10.0.0.2")


class Machines:
    def __init__(self):
        if subprocess.run(["unshare", "--net", "true"]).returncode:
            pytest.skip("this user cannot make network namespaces")
        self._holders = [
            subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) for _ in ADDRESSES
        ]
        own = Path(f"/proc/{os.getpid()}/ns/net").readlink()
        wait_until(lambda: all(self._space(number).readlink() != own for number in (0, 1)))
        self._ip(0, f"link add name wire type veth peer name wire netns {self._holders[1].pid}")
        for number, address in enumerate(ADDRESSES):
            for command in (
                f"address add {address}/24 dev wire",
                "link set wire up",
                "link set lo up",
            ):
                self._ip(number, command)

    def on(self, number):
        """What goes before a command."""
        return ["nsenter", f"--net={self._space(number)}"]

    def cut_link(self):
        self._ip(1, "link set wire down")

    def close(self):
        for holder in self._holders:
            holder.communicate()

    def _space(self, number):
        return Path(f"/proc/{self._holders[number].pid}/ns/net")

    def _ip(self, number, command):
        subprocess.run([*self.on(number), "ip", *command.split()], check=True)
