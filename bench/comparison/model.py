"""haul-bench on the NIC model. None of this says anything of a network."""

import json
import re
import sys
from collections import Counter

from .meters import Meter
from .profile import profile_of
from .rig import Failure, Rig, run

COUNTED_OPS = 64_000
# What the data path may call outside libhaul and the NIC: no lock, allocation or system call.
HARMLESS = re.compile(
    "mem(cpy|move|set|cmp)|clock_gettime|tls_get_addr|urcu_bp_read_"
    "|cds_wfcq_(node_init|enqueue|empty|.*_nonblocking)"
)


def on_model(rig: Rig, path: str) -> list[str]:
    model = rig.build / "tests/nic/.libs/libnic.so"
    if not model.exists():
        raise Failure(f"{model} is missing: make tests/nic/libnic.la")
    return rig.program(path, f"LD_PRELOAD={model}")


def bench_arguments(rig: Rig, op: str) -> list[str]:
    work = ["--op", op, "--size", "64", "--batch", "32", "--reactor", "--transport", "verbs"]
    devices = ["-o", "devices=nic_b0", "-O", "devices=nic_a0"]
    return [*work, *devices, "--json", *rig.settings]


def rate(reactors: int, *more: str) -> Meter:
    def measure(rig: Rig) -> float:
        command = [*on_model(rig, "bench/haul-bench"), *bench_arguments(rig, "write")]
        cpus = ",".join(str(cpu) for cpu in [rig.client_cpu, rig.target_cpu][:reactors])
        command += ["--threads", str(reactors), "--cpus", cpus, "--seconds", str(rig.seconds)]
        return float(json.loads(run([*command, *more]))["ops_per_s"]) / 1e6

    return measure


def calls_in(rig: Rig, op: str, ops: int) -> Counter[str]:
    """Only the thread that is in stream_run() counts, so the idle target does not."""
    arguments = [*bench_arguments(rig, op), "--count", str(ops)]
    return profile_of(on_model(rig, "bench/haul-bench"), arguments, "stream_run")[0].calls


def slow_calls(op: str) -> Meter:
    """For each thousand ops. The difference of two runs leaves out what happens only once."""

    def measure(rig: Rig) -> float:
        calls = calls_in(rig, op, 2 * COUNTED_OPS) - calls_in(rig, op, COUNTED_OPS)
        slow = {name: count for name, count in calls.items() if not HARMLESS.search(name)}
        if slow:
            print(f"  in {COUNTED_OPS} ops, libhaul called {slow}", file=sys.stderr)
        return sum(slow.values()) * 1000 / COUNTED_OPS

    return measure
