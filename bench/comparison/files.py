"""Times haul cp and an rsync daemon, from tmpfs to tmpfs over TCP, and checks each copy."""

import functools
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from .meters import MIB, Meter
from .rig import Failure, Rig, free_port, run

TREE = Path("/usr/include")
FILES_IN_FOLDER = 100

# Given the source, the folder to serve and a port, returns the server's command and the client's.
Copier = Callable[[Rig, Path, Path, int], tuple[list[str], list[str]]]


def haul_cp(rig: Rig, source: Path, served: Path, port: int) -> tuple[list[str], list[str]]:
    haul, address = rig.program("tools/haul"), f"127.0.0.1:{port}"
    settings = ["-o", "transports=tcp", *rig.settings]
    return (
        [*haul, "serve", str(served), "--listen", address, "--writable", *settings],
        [*haul, "cp", "-r", *settings, str(source), f"haul://{address}/{source.name}"],
    )


def haul_update(rig: Rig, source: Path, served: Path, port: int) -> tuple[list[str], list[str]]:
    server, client = haul_cp(rig, source, served, port)
    return server, [*client, "-uT"]


def rsync(rig: Rig, source: Path, served: Path, port: int) -> tuple[list[str], list[str]]:
    config = served.with_name("rsyncd.conf")
    lines = ["use chroot = no", "munge symlinks = no", "reverse lookup = no"]
    if os.getuid() == 0:
        lines += ["uid = 0", "gid = 0"]
    lines += ["[served]", f"path = {served}", "read only = no"]
    config.write_text("\n".join(lines) + "\n")
    daemon = ["rsync", "--daemon", "--no-detach", f"--config={config}", "--log-file=/dev/null"]
    return (
        [*daemon, "--address=127.0.0.1", f"--port={port}"],
        ["rsync", "-rlptW", str(source), f"rsync://127.0.0.1:{port}/served/"],
    )


@functools.cache
def scratch(tmpfs: Path) -> "tempfile.TemporaryDirectory[str]":
    """Lasts until the program ends, so that each source is made once."""
    return tempfile.TemporaryDirectory(prefix="haul-compare-", dir=tmpfs)


def large_file(rig: Rig) -> Path:
    path = Path(scratch(rig.tmpfs).name, "file")
    if path.exists():
        return path
    if shutil.disk_usage(rig.tmpfs).free < 2 * rig.file_mib * MIB:
        raise Failure(f"{rig.tmpfs} cannot hold {rig.file_mib} MiB twice: see --tmpfs, --file-mib")
    block = random.randbytes(MIB)
    with path.open("wb") as file:
        for index in range(rig.file_mib):
            file.write(index.to_bytes(8, "little") + block[8:])
    return path


def tree(rig: Rig) -> Path:
    """Only the links that stay inside it: an rsync daemon with no chroot rewrites the others."""
    path = Path(scratch(rig.tmpfs).name, "tree")
    if not path.exists():
        run(["rsync", "-rlpt", "--safe-links", f"{TREE}/", str(path)])
    return path


def small_files(rig: Rig) -> Path:
    """100,000 of them, or fewer along with a large file of under 1 GiB."""
    path = Path(scratch(rig.tmpfs).name, "small")
    for index in range(0 if path.exists() else 1000 * min(rig.file_mib, 1024) // 1024):
        (path / str(index)).mkdir(parents=True)
        for name in range(FILES_IN_FOLDER):
            (path / str(index) / str(name)).write_bytes(random.randbytes(100))
    path.mkdir(exist_ok=True)
    return path


def write_alone(rig: Rig) -> float:
    """What no copy can beat: a file of that size, written on the server's CPU from memory."""
    with tempfile.TemporaryDirectory(dir=scratch(rig.tmpfs).name) as folder:
        dd = ["dd", "if=/dev/zero", f"of={folder}/file", "bs=1M", f"count={rig.file_mib}"]
        start = time.monotonic()
        run(["taskset", "-c", str(rig.target_cpu), *dd])
        return rig.file_mib / (time.monotonic() - start)


def time_copy(rig: Rig, copier: Copier, source: Path, runs: int) -> float:
    """Returns the seconds that the last run took."""
    port = free_port()
    with tempfile.TemporaryDirectory(dir=source.parent) as served:
        server, client = copier(rig, source, Path(served), port)
        with rig.target(server, port):
            for _ in range(runs):
                start = time.monotonic()
                rig.client(client)
                seconds = time.monotonic() - start
        run(["diff", "-qr", "--no-dereference", str(source), f"{served}/{source.name}"])
    return seconds


def copy(copier: Copier, make_source: Callable[[Rig], Path]) -> Meter:
    def measure(rig: Rig) -> float:
        source = make_source(rig)
        size = int(run(["du", "--bytes", "--summarize", str(source)]).split()[0])
        return size / MIB / time_copy(rig, copier, source, 1)

    return measure


def copy_again(copier: Copier) -> Meter:
    return lambda rig: 1000 * time_copy(rig, copier, small_files(rig), 2)
