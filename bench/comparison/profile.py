"""Runs a program under callgrind, and finds what libhaul spent in it."""

import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .rig import Failure, run


@dataclass
class Profile:
    # For each function of libhaul's, with those of the libraries that it calls, but not the NIC's.
    instructions: Counter[str] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)  # from libhaul to other libraries


def read_profile(path: Path) -> Profile:
    """In callgrind's format, the cost line that follows calls= is the whole of those calls."""
    profile = Profile()
    current: dict[str, str] = {}
    for line in path.read_text().splitlines():
        if not line[:1].isdigit():
            key, _, value = line.partition("=")
            current[key] = value
            continue
        calls, callee = current.pop("calls", None), current.pop("cob", current["ob"])
        if "libhaul" not in current["ob"] or (calls and re.search("libhaul|libnic", callee)):
            continue
        profile.instructions[current["fn"]] += sum(int(cost) for cost in line.split()[1:2])
        if calls:
            profile.calls[current["cfn"]] += int(calls.split()[0])
    return profile


def profile_of(program: Sequence[str], arguments: Sequence[str], top: str) -> tuple[Profile, str]:
    """
    Counts only under the function `top`, and also returns the output. `program` is from
    Rig.program(), so its last word is the file to run.
    """
    *environment, file = program
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "profile")
        callgrind = ["valgrind", "-q", "--fair-sched=yes", "--tool=callgrind", f"--callgrind-out-file={path}"]
        callgrind += [f"--toggle-collect={top}", "--compress-strings=no", "--compress-pos=no"]
        output = run([*environment, *callgrind, file, *arguments])
        profile = read_profile(path)
    if not profile.instructions:
        raise Failure(f"callgrind saw nothing under {top}(): is {file} stripped?")
    return profile, output
