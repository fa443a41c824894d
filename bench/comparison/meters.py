"""One run of each program, and the figure that it gives. Each function returns a Meter."""

import json
import secrets
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from . import release
from .rig import Failure, Rig, free_port, run

Meter = Callable[[Rig], float]

MIB = 1 << 20
# The units of figures. The first two are rates, and less is better of any other.
MOPS = "Mop/s"
MIBS = "MiB/s"
MICROSECONDS = "µs"
PILOT_BYTES = 4 * MIB
PILOT_ITERATIONS = 2000
ITERATIONS_MIN = 32


def in_unit(unit: str, per_second: float, size: int) -> float:
    """Microseconds are a mean round trip, so they make sense only at depth 1."""
    rates = {MOPS: per_second / 1e6, MIBS: per_second * size / MIB}
    return rates[unit] if unit in rates else 1e6 / per_second


def haul_run(
    rig: Rig, transport: str, reactor: bool, work: Sequence[str], released: bool = False
) -> dict[str, Any]:
    """Work that has a --count runs once, with no warm-up."""
    here = release.bench(rig.build) if released else rig.program("bench/haul-bench")
    port = free_port()
    address = f"{rig.address}:{port}"
    both = ["--transport", transport, "--workers", "1", *rig.settings]
    if reactor:
        both.append("--reactor")
    client = [*here, address, *both, "--json", *work]
    if "--count" not in work:
        client += ["--seconds", str(rig.seconds), "--warmup", str(max(rig.seconds / 2, 0.01))]
    target = [*([rig.remote_bench] if rig.ssh else here), "--listen", address, *both]
    if transport == "verbs":
        client += ["-o", f"devices={rig.devices[0]}"]
        target += ["-o", f"devices={rig.devices[1]}"]
    with rig.target(target, port):
        result: dict[str, Any] = json.loads(rig.client(client))
    return result


def haul(
    unit: str, transport: str, work: Sequence[str], reactor: bool = True, released: bool = False
) -> Meter:
    def measure(rig: Rig) -> float:
        result = haul_run(rig, transport, reactor, work, released)
        return in_unit(unit, result["ops_per_s"], result["size"])

    return measure


def haul_beside(reactor: bool) -> Meter:
    """The p99 of small reads, as a part of the time that each large write beside them takes."""

    def measure(rig: Rig) -> float:
        work = ["--op", "read", "--size", "4K", "--depth", "1", "--beside", "64M"]
        result = haul_run(rig, "tcp", reactor, work)
        return float(result["p99_us"] / result["beside_mean_us"])

    return measure


def haul_encrypted(work: Sequence[str]) -> Meter:
    """Both sides read a key file of this host, so the row must be local."""

    def measure(rig: Rig) -> float:
        with tempfile.NamedTemporaryFile("w") as key:
            print("compare", secrets.token_hex(32), file=key, flush=True)
            settings = [*rig.settings, "-o", f"key_file={key.name}", "-o", "encrypt=yes"]
            return float(haul_run(replace(rig, settings=settings), "tcp", True, work)["mib_per_s"])

    return measure


def haul_shaped(field: str, released: bool = False) -> Meter:
    """Small reads beside bulk writes, on a 1 Gb/s loopback in a network namespace of its own."""

    def measure(rig: Rig) -> float:
        shape = "ip link set lo up && tc qdisc add dev lo root tbf rate 1gbit burst 256k limit 8m"
        command = ["unshare", "--map-root-user", "--net", "sh", "-c", f'{shape} && exec "$@"', "sh"]
        command += release.bench(rig.build) if released else rig.program("bench/haul-bench")
        command += ["--transport", "tcp", "--op", "read", "--size", "4K", "--depth", "1", "--json"]
        command += ["--beside", "16M", *([] if released else ["--beside-priority", "low"])]
        command += ["--seconds", str(max(rig.seconds, 0.5)), "--warmup", "0.2", *rig.settings]
        return float(json.loads(run(command))[field])

    return measure


def micro(field: str, verb: str, *arguments: str) -> Meter:
    def measure(rig: Rig) -> float:
        command = [*rig.program("bench/micro"), verb, f"{rig.seconds * 1000:.0f}ms", *arguments]
        return float(json.loads(rig.client(command))[field])

    return measure


def paced(rig: Rig, key: str, size: int, attempt: Callable[[int], float]) -> float:
    """
    The peers take a count, not a time. `attempt` runs a count and returns the rate, and is tried
    again until a run has lasted long enough. The next round starts from what this one learnt.
    """
    count = max(min(PILOT_BYTES // size, PILOT_ITERATIONS), ITERATIONS_MIN)
    while True:
        if key in rig.rates:
            count = max(int(rig.rates[key] * rig.seconds), ITERATIONS_MIN)
        # Now and then, perftest reports a rate of 0.
        rate = attempt(count) or attempt(count) or attempt(count)
        if not rate:
            raise Failure(f"{key}: the rate was 0, three times")
        rig.rates[key] = rate
        if count / rate >= rig.seconds / 2:
            return rate


def last_line(output: str, separator: str | None, fields: int) -> list[str]:
    """The last line that has this many fields and starts with a digit."""
    for line in reversed(output.splitlines()):
        parts = line.strip().split(separator)
        if len(parts) == fields and parts[0][:1].isdigit():
            return parts
    raise Failure(f"no figures in: {output.strip()}")


def ucx(unit: str, test: str, size: int, settings: Sequence[str], window: int = 0) -> Meter:
    def attempt(rig: Rig, count: int) -> float:
        port = free_port()
        both = ["env", *settings]
        if not rig.ssh:
            both.append("UCX_NET_DEVICES=lo")
        both += ["ucx_perftest", "-p", str(port)]
        work = ["-t", test, "-s", str(size), "-n", str(count), "-w", str(count // 4)]
        if window:
            work += ["-O", str(window)]
        with rig.target(both, port):
            output = rig.client([*both, rig.address, *work, "-f", "-v"])
        per_second = float(last_line(output, ",", 8)[-1])
        # A latency test counts each direction as a message.
        return per_second / 2 if test.endswith("_lat") else per_second

    def measure(rig: Rig) -> float:
        key = f"ucx {test} {size} {settings} {window}"
        return in_unit(unit, paced(rig, key, size, lambda count: attempt(rig, count)), size)

    return measure


def libfabric(provider: str, size: int) -> Meter:
    """A round trip. fi_pingpong is the only benchmark in libfabric's packages."""

    def attempt(rig: Rig, count: int) -> float:
        port = free_port()
        both = ["fi_pingpong", "-p", provider, "-e", "rdm", "-S", str(size), "-I", str(count)]
        if provider == "tcp" and not rig.ssh:
            both = ["env", "FI_TCP_IFACE=lo", *both]
        with rig.target([*both, "-B", str(port)], port):
            output = rig.client([*both, "-P", str(port), rig.address])
        return 1e6 / (2 * float(last_line(output, None, 8)[6]))

    return lambda rig: 1e6 / paced(rig, f"fi {provider}", size, lambda n: attempt(rig, n))


def iperf3(size: int) -> Meter:
    def attempt(rig: Rig, count: int) -> float:
        port = free_port()
        client = ["iperf3", "-c", rig.address, "-p", str(port), "-l", str(size), "-k", str(count)]
        with rig.target(["iperf3", "-s", "-1", "-B", rig.address, "-p", str(port)], port):
            result = json.loads(rig.client([*client, "--json"]))
        return float(result["end"]["sum_received"]["bits_per_second"]) / 8 / size

    def measure(rig: Rig) -> float:
        rate = paced(rig, f"iperf3 {size}", size, lambda count: attempt(rig, count))
        return in_unit(MIBS, rate, size)

    return measure


def perftest(unit: str, op: str, size: int, chain: int = 1) -> Meter:
    def attempt(rig: Rig, count: int) -> float:
        port = free_port()
        both = [f"ib_{op}_bw", "-F", "-N", "-p", str(port), "-s", str(size)]
        both += ["-n", str(count + -count % chain)]
        if chain > 1:
            both += ["-l", str(chain), "-Q", str(chain)]
        if rig.gid_index is not None:
            both += ["-x", str(rig.gid_index)]
        with rig.target([*both, "-d", rig.devices[1]], port):
            output = rig.client([*both, "-d", rig.devices[0], rig.address])
        return float(last_line(output, None, 5)[-1]) * 1e6

    def measure(rig: Rig) -> float:
        key = f"perftest {op} {size} {chain}"
        return in_unit(unit, paced(rig, key, size, lambda count: attempt(rig, count)), size)

    return measure
