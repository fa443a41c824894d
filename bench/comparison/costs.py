"""The patterns of requests whose instructions are counted, and the most that each may cost."""

import sys

from .meters import Meter
from .model import on_model
from .profile import profile_of
from .rig import Rig

ROUNDS = 200
LONE_ROUNDS = 2000
COSTLIEST_SHOWN = 8

# A pattern is the end of bench/cost's command line: how to submit, and the requests in turn.
ONE_SIDED = {
    "plain": ("batch {op}", 250),
    "region": ("batch {op},region=1", 270),
    "visible": ("batch {op},visible", 300),
    "replicas": ("batch {op} {op},peer=1 {op},peer=2", 400),
    "unbatched": ("unbatched {op}", 450),
    "vector": ("vector {op}", 200),
    "lone": ("lone {op}", 1250),
}
# For each name, the pattern and its limit in instructions a request.
LIMITS = {
    **{
        f"{op}-{name}": (pattern.format(op=op), limit)
        for op in ("write", "read")
        for name, (pattern, limit) in ONE_SIDED.items()
    },
    "send": ("batch send", 800),
    "call": ("batch call", 1400),
    "lend": ("batch lend", 2800),
    "lone-call": ("lone call", 5000),
    "lone-lend": ("lone lend", 8500),
}
# Everything that can be a part of a mixture.
PARTS = {
    **{name: pattern for name, (pattern, _) in LIMITS.items()},
    "writes of 512 B": "batch write,size=512",
    "writes of 4 KiB": "batch write,size=4096",
}
# For each name, the pattern and its parts. It may cost MIXTURE_LIMIT times the dearest part.
MIXTURES = {
    "reads-writes": ("batch write read", ["write-plain", "read-plain"]),
    "sizes": (
        "batch write write,size=512 write,size=4096",
        ["write-plain", "writes of 512 B", "writes of 4 KiB"],
    ),
    "flags": ("batch write write,visible", ["write-plain", "write-visible"]),
    "tickets": ("batch write write,ticket=1", ["write-plain"]),
    "memory": (
        "batch write write,region=1 write,region=2 write,region=3 write,region=4",
        ["write-plain", "write-region"],
    ),
    "replicas": (
        "batch write,region=1,visible write,region=1,visible,peer=1 write,region=1,visible,peer=2",
        ["write-replicas", "write-region", "write-visible"],
    ),
    "kinds": ("batch send call write", ["send", "call", "write-plain"]),
    "call-peers": ("batch call call,peer=1 call,peer=2", ["call", "write-replicas"]),
    "loans": ("batch call lend", ["call", "lend"]),
}
MIXTURE_LIMIT = 1.4
# For each name, a pattern on datagrams, and the name and the pattern that it is held against.
CROWD = 10_000
DATAGRAMS = {
    "datagram-call": ("datagrams lone call", "connection", "lone call"),
    "crowd-call": (f"datagrams lone call,crowd={CROWD}", "one peer", "datagrams lone call,crowd=1"),
}
DATAGRAM_LIMIT = 1.25


def count(rig: Rig, pattern: str) -> float:
    """A pattern is on connected lanes, unless its first word is "datagrams"."""
    words = pattern.split()
    transport = words.pop(0) if words[0] == "datagrams" else "verbs"
    rounds = CROWD if "crowd" in pattern else LONE_ROUNDS if words[0] == "lone" else ROUNDS
    arguments = [transport, str(rounds), *words]
    profile, output = profile_of(on_model(rig, "bench/cost"), arguments, "measured")
    requests = int(output)
    for function, cost in profile.instructions.most_common(COSTLIEST_SHOWN):
        print(f"  {cost / requests:6.1f} {function}", file=sys.stderr)
    return profile.instructions.total() / requests


def instructions(pattern: str) -> Meter:
    """For each request, or each segment of a vector. A pattern is counted once in a run."""

    def measure(rig: Rig) -> float:
        if pattern not in rig.counts:
            rig.counts[pattern] = count(rig, pattern)
        return rig.counts[pattern]

    return measure
