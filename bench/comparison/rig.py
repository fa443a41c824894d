"""Where the two sides of a measurement run, and how their programs are started and stopped."""

import contextlib
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

START_SECONDS = 60
STOP_SECONDS = 20
RUN_SECONDS = 1800
TCP_LISTEN = "0A"  # in /proc/net/tcp


class Failure(Exception):
    """A measurement gave no figure."""


def run(command: Sequence[str]) -> str:
    """Returns the output of a command that must succeed."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=RUN_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from error
    if done.returncode:
        words = (done.stderr or done.stdout).strip()
        raise Failure(f"{shlex.join(command)}: status {done.returncode}: {words}")
    return done.stdout


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass
class Rig:
    build: Path
    seconds: float
    client_cpu: int
    target_cpu: int
    address: str  # the target's
    ssh: list[str]  # runs a line of shell on the target's host; empty if that is this one
    remote_bench: str
    devices: list[str]  # the client's RDMA device and the target's
    gid_index: int | None
    settings: list[str]  # -o and KEY=VALUE, for both of haul's sides
    tmpfs: Path
    file_mib: int
    rates: dict[str, float] = field(default_factory=dict)  # see meters.paced
    counts: dict[str, float] = field(default_factory=dict)  # see costs.instructions

    def program(self, path: str, *environment: str) -> list[str]:
        """The program itself, not libtool's wrapper, which would get the preloads and counts."""
        folder, name = path.split("/")
        libraries = f"LD_LIBRARY_PATH={self.build}/src/.libs"
        return ["env", libraries, *environment, f"{self.build}/{folder}/.libs/{name}"]

    def client(self, command: Sequence[str]) -> str:
        return run(["taskset", "-c", str(self.client_cpu), *command])

    def listens(self, port: int) -> bool:
        """Does not connect, because the peers' servers take the first comer for their client."""
        if self.ssh:
            table = run([*self.ssh, "cat /proc/net/tcp*"])
        else:
            table = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
        sockets = (line.split() for line in table.splitlines())
        return any(s[1].endswith(f":{port:04X}") and s[3] == TCP_LISTEN for s in sockets)

    @contextlib.contextmanager
    def target(self, command: Sequence[str], port: int) -> Iterator[None]:
        """Keeps a server going on the target's CPU, from when it listens at the port."""
        # The end of its input stops it, which works through ssh, and if this program is killed.
        pinned = shlex.join(["taskset", "-c", str(self.target_cpu), *command])
        line = (
            f"exec 3<&0; {pinned} </dev/null & server=$!; "
            "(read -r _ <&3; kill $server) >/dev/null 2>&1 & wait $server"
        )
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            shell = [*(self.ssh or ["sh", "-c"]), line]
            server = subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=log, stderr=log)
            try:
                deadline = time.monotonic() + START_SECONDS
                while not self.listens(port):
                    if server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise Failure(f"{pinned} did not listen: {log.read().strip()}")
                    time.sleep(0.02)
                yield
            finally:
                server.communicate(timeout=STOP_SECONDS)
