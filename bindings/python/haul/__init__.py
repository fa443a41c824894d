"""
Moves bytes between the memory of two processes, over RDMA, shared memory or TCP.
`man haul-bindings` is the manual, and `man 7 haul` states the promises.
"""

from . import _core
from ._engine import Engine, Exposure, Region
from ._errors import Error, Outcome, Timeout
from ._inbox import NOTICES, PEERS, Inbox, Kind, Message
from ._op import Op
from ._peer import Peer, PeerInfo, Priority, Rights, Ticket

__version__ = _core.version

__all__ = [
    "Engine", "Error", "Exposure", "Inbox", "Kind", "Message", "NOTICES", "Op", "Outcome", "PEERS",
    "Peer", "PeerInfo", "Priority", "Region", "Rights", "Ticket", "Timeout",
]
