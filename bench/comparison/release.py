"""Finds the release that today's code is compared with, and builds it the first time."""

import functools
from pathlib import Path

from .rig import Failure, run

VERSION = "0.1.0"
NAME = f"haul {VERSION}"
BUILDER = Path(__file__).resolve().parents[2] / "tests/release/build"


@functools.cache
def bench(build: Path) -> tuple[str, ...]:
    """The command for the release's haul-bench, with the release's library."""
    for folder in run([str(BUILDER), str(build)]).splitlines():
        if Path(folder).name == VERSION:
            return ("env", f"LD_LIBRARY_PATH={folder}/lib", f"{folder}/bin/haul-bench")
    raise Failure(f"tests/release/releases does not list {VERSION}")
