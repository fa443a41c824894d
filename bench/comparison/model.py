"""What libhaul's own code costs on the NIC model. None of this says anything of a network."""

import json
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from .meters import Meter
from .rig import Failure, Rig, run

COUNTED_OPS = 64_000
# What the data path may call outside libhaul and the NIC: no lock, allocation or system call.
HARMLESS = re.compile(
    "mem(cpy|move|set|cmp)|clock_gettime|tls_get_addr|urcu_bp_read_"
    "|cds_wfcq_(node_init|enqueue|empty|.*_nonblocking)"
)
COSTLIEST_SHOWN = 8


def bench_on_model(rig: Rig, op: str) -> tuple[list[str], list[str]]:
    """The start of the command line, which sets the environment, and the rest."""
    model = rig.build / "tests/nic/.libs/libnic.so"
    if not model.exists():
        raise Failure(f"{model} is missing: make tests/nic/libnic.la")
    *environment, program = rig.program("bench/haul-bench", f"LD_PRELOAD={model}")
    work = ["--op", op, "--size", "64", "--batch", "32", "--reactor", "--transport", "verbs"]
    devices = ["-o", "devices=nic_b0", "-O", "devices=nic_a0"]
    return environment, [program, *work, *devices, "--json", *rig.settings]


def rate(reactors: int, *more: str) -> Meter:
    def measure(rig: Rig) -> float:
        environment, command = bench_on_model(rig, "write")
        cpus = ",".join(str(cpu) for cpu in [rig.client_cpu, rig.target_cpu][:reactors])
        command += ["--threads", str(reactors), "--cpus", cpus, "--seconds", str(rig.seconds)]
        return float(json.loads(run([*environment, *command, *more]))["ops_per_s"]) / 1e6

    return measure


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


def profile_of(rig: Rig, op: str, ops: int) -> Profile:
    """Only the thread that is in stream_run() counts, so the idle target does not."""
    environment, command = bench_on_model(rig, op)
    command += ["--count", str(ops)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "profile")
        callgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={path}"]
        callgrind += ["--toggle-collect=stream_run", "--compress-strings=no", "--compress-pos=no"]
        run(environment + callgrind + command)
        profile = read_profile(path)
    if not profile.instructions:
        raise Failure("callgrind saw nothing under stream_run(): is haul-bench stripped?")
    return profile


def steady_state(rig: Rig, op: str) -> Profile:
    """The cost of COUNTED_OPS more ops, which leaves out what happens only once."""
    short, long = (profile_of(rig, op, ops) for ops in (COUNTED_OPS, 2 * COUNTED_OPS))
    return Profile(long.instructions - short.instructions, long.calls - short.calls)


def instructions(op: str) -> Meter:
    def measure(rig: Rig) -> float:
        costs = steady_state(rig, op).instructions
        for function, cost in costs.most_common(COSTLIEST_SHOWN):
            print(f"  {cost / COUNTED_OPS:6.1f} {function}", file=sys.stderr)
        return costs.total() / COUNTED_OPS

    return measure


def slow_calls(op: str) -> Meter:
    """For each thousand ops."""

    def measure(rig: Rig) -> float:
        calls = steady_state(rig, op).calls
        slow = {name: count for name, count in calls.items() if not HARMLESS.search(name)}
        if slow:
            print(f"  in {COUNTED_OPS} ops, libhaul called {slow}", file=sys.stderr)
        return sum(slow.values()) * 1000 / COUNTED_OPS

    return measure
