"""What is compared with what, and the targets that --strict holds the rows to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from . import costs, files, meters, model, release
from .meters import MIBS, MICROSECONDS, MOPS, Meter

SIZES = {"64": 64, "4K": 4 << 10, "64K": 64 << 10, "1M": 1 << 20}
# Ops in flight and in a batch.
PIPELINES = {"64": (512, 64), "4K": (256, 32), "64K": (64, 8), "1M": (8, 1)}
INSTRUCTIONS = "instructions"
WIDE_SPAN = "256M"
OPS = ("write", "read")
DEEP = ["--depth", "128", "--batch", "32"]
# Sizes of a call's round trip on TCP, with the size before and the most that doubling may cost.
CALL_STEPS = [("8K", "4K", 1.4), ("16K", "8K", 2), ("32K", "16K", 2), ("64K", "32K", 2)]
# 4 KiB writes in other patterns: the options, and what the row calls the plain pattern.
PATTERNS = {
    "own": (["--memory", "own"], "arena"),
    "unregistered": (["--memory", "plain"], "arena"),
    "visible": (["--visible"], "no flag"),
    "3-peers": (["--peers", "3"], "one peer"),
}
IDLE = ("--idle", "1000")

UCX_TCP = {
    "UCX": ["UCX_TLS=tcp"],
    "UCX, 256k segments": ["UCX_TLS=tcp", "UCX_TCP_TX_SEG_SIZE=256k", "UCX_TCP_RX_SEG_SIZE=256k"],
}
UCX_SM = {"UCX": ["UCX_TLS=sm"]}
UCX_SM_BEST = {**UCX_SM, "UCX, posix": ["UCX_TLS=posix"]}
# For each of haul's ops, UCX's tests: a label, the name, and a window other than its default.
UCX_TESTS = {
    "write": [("", "ucp_put_bw", 0)],
    "read": [("", "ucp_get", 0), (", 32 in flight", "ucp_get", 32)],
    "send": [(", active messages", "ucp_am_bw", 0), (", tags", "tag_bw", 0)],
    "call": [(", active messages", "ucp_am_lat", 0), (", tags", "tag_lat", 0)],
}


@dataclass
class Row:
    name: str
    unit: str
    ours: Meter
    # The target is for the ratio of our figure to the best rival's, or with none for our figure.
    rivals: dict[str, Meter]
    target: float | None = None
    others: dict[str, Meter] = field(default_factory=dict)  # shown, and held to nothing
    exact: bool = False  # a count, which one round settles
    mixture: bool = False  # the rivals are its parts, and the ratio is to the dearest
    local: bool = False  # runs a program that another host may lack

    @property
    def more_is_better(self) -> bool:
        return self.unit in (MOPS, MIBS)


def unit_of(op: str, size: str) -> str:
    if op == "call":
        return MICROSECONDS
    return MOPS if size == "64" else MIBS


def haul(
    transport: str, op: str, size: str, *more: str, span: str = "", reactor: bool = True
) -> Meter:
    """The peers reuse one buffer, so by default haul does too."""
    depth, batch = (1, 1) if op == "call" else PIPELINES[size]
    work = ["--op", op, "--size", size, "--span", span or size, *more]
    work += ["--depth", str(depth), "--batch", str(batch)]
    return meters.haul(unit_of(op, size), transport, work, reactor)


def ucx(settings: dict[str, list[str]], op: str, size: str) -> dict[str, Meter]:
    return {
        name + label: meters.ucx(unit_of(op, size), test, SIZES[size], environment, window)
        for name, environment in settings.items()
        for label, test, window in UCX_TESTS[op]
    }


def against_ucx(
    path: str, op: str, size: str, settings: dict[str, list[str]], target: float
) -> Row:
    transport, more = ("shm", ["--mappable"]) if path == "mappable" else (path, [])
    ours = haul(transport, op, size, *more)
    row = Row(f"{path}-{op}-{size}", unit_of(op, size), ours, ucx(settings, op, size), target)
    if op == "call":
        row.others["libfabric"] = meters.libfabric(transport, SIZES[size])
        row.others["haul, engine threads"] = haul(transport, op, size, reactor=False)
    elif size != "64":
        row.others["haul, 256 MiB span"] = haul(transport, op, size, *more, span=WIDE_SPAN)
    if path == "tcp" and op == "write" and size in ("64K", "1M"):
        row.others["iperf3"] = meters.iperf3(SIZES[size])
    return row


def cost_rows() -> Iterator[Row]:
    unit = INSTRUCTIONS
    for name, (pattern, limit) in costs.LIMITS.items():
        yield Row(f"cost-{name}", unit, costs.instructions(pattern), {}, limit, exact=True)
    for name, (pattern, names) in costs.MIXTURES.items():
        ours, most = costs.instructions(pattern), costs.MIXTURE_LIMIT
        parts = {part: costs.instructions(costs.PARTS[part]) for part in names}
        yield Row(f"cost-mixed-{name}", unit, ours, parts, most, exact=True, mixture=True)
    for name, (pattern, other, theirs) in costs.DATAGRAMS.items():
        ours, most = costs.instructions(pattern), costs.DATAGRAM_LIMIT
        yield Row(f"cost-{name}", unit, ours, {other: costs.instructions(theirs)}, most, exact=True)


def model_rows() -> Iterator[Row]:
    for op in OPS:
        calls = model.slow_calls(op)
        unit = "locks, allocations or system calls in 1,000 ops"
        yield Row(f"model-{op}-slow-calls", unit, calls, {}, 0, exact=True)
    yield Row("model-two-reactors", MOPS, model.rate(2), {"one reactor": model.rate(1)}, 1.8)
    yield Row("model-1000-idle-peers", MOPS, model.rate(1, *IDLE), {"none": model.rate(1)}, 0.91)


def verbs_rows() -> Iterator[Row]:
    for size, target in (("64", 1.0), ("64K", 0.95)):
        for op in OPS:
            unit = unit_of(op, size)
            rivals = {"perftest": meters.perftest(unit, op, SIZES[size])}
            row = Row(f"verbs-{op}-{size}", unit, haul("verbs", op, size), rivals, target)
            if size == "64":
                row.others["perftest, chains of 32"] = meters.perftest(unit, op, SIZES[size], 32)
            yield row


def pattern_rows(transport: str) -> Iterator[Row]:
    plain = haul(transport, "write", "4K")
    for name, (options, usual) in PATTERNS.items():
        ours = haul(transport, "write", "4K", *options)
        yield Row(f"{transport}-write-4K-{name}", MIBS, ours, {usual: plain})
    # The same number of 4 KiB pieces in flight, and in a batch, over the same memory.
    vector = ["--op", "write", "--size", "128K", "--segments", "32", "--depth", "8", "--batch", "1"]
    ours = meters.haul(MIBS, transport, [*vector, "--span", "128K"])
    separate = {"separate writes": haul(transport, "write", "4K", span="128K")}
    yield Row(f"{transport}-write-4K-32-segments", MIBS, ours, separate)


def deep(unit: str, transport: str, op: str, size: str, released: bool = False) -> Meter:
    """Each op in flight has a buffer of its own."""
    return meters.haul(unit, transport, ["--op", op, "--size", size, *DEEP], released=released)


def deep_call_rows(transport: str, settings: dict[str, list[str]]) -> Iterator[Row]:
    """ucx_perftest has no test of calls at depth. Its messages get no reply, so they do less."""
    ours = deep(MOPS, transport, "call", "64")
    rivals = {
        f"{name}, one-way active messages": meters.ucx(MOPS, "ucp_am_bw", 64, environment, 128)
        for name, environment in settings.items()
    }
    yield Row(f"{transport}-calls-64", MOPS, ours, rivals)
    released = {release.NAME: deep(MOPS, transport, "call", "64", released=True)}
    yield Row(f"{transport}-calls-64-release", MOPS, ours, released, 2, local=True)


def round_trip_rows() -> Iterator[Row]:
    yield Row("tcp-call-4K", MICROSECONDS, haul("tcp", "call", "4K"), ucx(UCX_TCP, "call", "4K"))
    for size, half, target in CALL_STEPS:
        before = {f"haul at {half}": haul("tcp", "call", half)}
        yield Row(f"tcp-call-{size}", MICROSECONDS, haul("tcp", "call", size), before, target)


def first_reads_row() -> Row:
    """A page fault also maps the pages near it, so the blocks must lie far apart."""
    work = ["--op", "read", "--size", "16K", "--span", "1G", "--scatter", "--count", "10000", *DEEP]
    ours, ring = meters.haul(MIBS, "shm", [*work, "--mappable"]), meters.haul(MIBS, "shm", work)
    return Row("mappable-first-reads-16K", MIBS, ours, {"the ring": ring}, 1)


def storage_rows() -> Iterator[Row]:
    for op in OPS:
        ours = haul("tcp", op, "64K", "--checksum")
        yield Row(f"tcp-{op}-64K-checksum", MIBS, ours, {"no flag": haul("tcp", op, "64K")}, 0.7)
    work = ["--op", "write", "--size", "1M"]
    ours, plain = meters.haul_encrypted(work), {"plain": meters.haul(MIBS, "tcp", work)}
    yield Row("tcp-write-1M-encrypted", MIBS, ours, plain, 0.3, local=True)
    for name, key, target in (("read-4K", "p50_us", 0.2), ("write-16M", "beside_mean_us", 1.25)):
        released = {release.NAME: meters.haul_shaped(key, released=True)}
        ours = meters.haul_shaped(key)
        yield Row(f"tcp-shaped-{name}", MICROSECONDS, ours, released, target, local=True)


def tcp_rows() -> Iterator[Row]:
    yield against_ucx("tcp", "send", "64", UCX_TCP, 10)
    for size, target in (("64", 10), ("4K", 5), ("64K", 1.3), ("1M", 1.1)):
        for op in OPS:
            yield against_ucx("tcp", op, size, UCX_TCP, target)
    yield against_ucx("tcp", "call", "64", UCX_TCP, 1.1)
    yield from round_trip_rows()
    yield from deep_call_rows("tcp", UCX_TCP)
    reads = {"plain reads": deep(MIBS, "tcp", "read", "4K")}
    yield Row("tcp-loans-4K", MIBS, deep(MIBS, "tcp", "lend", "4K"), reads, 0.8)
    yield from pattern_rows("tcp")
    for size in ("4K", "64K", "1M"):
        for op in OPS:
            ours, reactor = haul("tcp", op, size, reactor=False), haul("tcp", op, size)
            yield Row(f"tcp-threads-{op}-{size}", MIBS, ours, {"reactor": reactor}, 0.7)
    crowded, alone = haul("tcp", "write", "64", *IDLE), haul("tcp", "write", "64")
    yield Row("tcp-1000-idle-peers", MOPS, crowded, {"none": alone}, 0.91)
    threads = {"haul, engine threads": meters.haul_beside(reactor=False)}
    unit = "of a 64 MiB write's time, at p99"
    yield Row("tcp-read-4K-beside-writes", unit, meters.haul_beside(reactor=True), {}, 0.1, threads)
    yield from storage_rows()


def shm_rows() -> Iterator[Row]:
    for size, target in (("4K", 4.0), ("1M", 1.0)):
        for op in OPS:
            yield against_ucx("shm", op, size, UCX_SM, target)
    yield against_ucx("shm", "call", "64", UCX_SM_BEST, 2)
    yield from deep_call_rows("shm", UCX_SM_BEST)
    released = {release.NAME: deep(MIBS, "shm", "lend", "4K", released=True)}
    reads = {"haul, plain reads": deep(MIBS, "shm", "read", "4K")}
    yield Row("shm-loans-4K", MIBS, deep(MIBS, "shm", "lend", "4K"), released, 1.5, reads)
    yield from pattern_rows("shm")
    for size, target in (("4K", 0.9), ("1M", 1.0)):
        for op in OPS:
            yield against_ucx("mappable", op, size, UCX_SM_BEST, target)
    for op in OPS:
        ours = haul("shm", op, "1M", "--mappable", span=WIDE_SPAN)
        memcpy = meters.micro("mib_per_s", "memcpy", "1M", WIDE_SPAN)
        yield Row(f"mappable-{op}-1M-over-{WIDE_SPAN}", MIBS, ours, {"memcpy": memcpy}, 1.4)
    yield first_reads_row()


def other_rows() -> Iterator[Row]:
    malloc = {"malloc": meters.micro("ns", "malloc")}
    yield Row("alloc-4K", "ns", meters.micro("ns", "haul_alloc"), malloc, 2)
    for name, source, target in (("file", files.large_file, 2), ("tree", files.tree, 1)):
        rivals = {"rsync": files.copy(files.rsync, source)}
        row = Row(f"cp-{name}", MIBS, files.copy(files.haul_cp, source), rivals, target)
        if name == "file":
            row.others["dd, with no network"] = files.write_alone
        yield row
    rivals = {"rsync": files.copy_again(files.rsync)}
    yield Row("cp-unchanged", "ms", files.copy_again(files.haul_update), rivals, 2)


ROWS = [*cost_rows(), *model_rows(), *verbs_rows(), *tcp_rows(), *shm_rows(), *other_rows()]
