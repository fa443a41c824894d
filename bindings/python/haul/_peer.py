"""Peers, and the ops that go to one."""

import array
import enum
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from . import _core
from ._op import Context, Op, OpKind, both_ways, nothing

# Any object with the buffer protocol, for which Python 3.11 has no type.
Buffer: TypeAlias = Any
Numbers: TypeAlias = Iterable[SupportsIndex]

TICKET_SIZE = 96
VISIBLE, ONCE, FAIL_FAST, NOTICE, CHECKSUM = 1 << 0, 1 << 2, 1 << 4, 1 << 5, 1 << 8


class Rights(enum.IntFlag):
    READ = 1
    WRITE = 2
    ATOMIC = 4
    ATOMIC_NIC = 8


class Priority(enum.IntEnum):
    NORMAL = 0
    HIGH = 1 << 12
    LOW = 2 << 12


class Ticket(bytes):
    """Identifies memory that a peer has shared. Any message can carry its bytes."""

    @property
    def length(self) -> int:
        return _core.describe_ticket(self)[0]

    @property
    def rights(self) -> Rights:
        return Rights(_core.describe_ticket(self)[1])

    def __repr__(self) -> str:
        return f"<haul.Ticket for {self.length} bytes>"


class PeerInfo(NamedTuple):
    address: str
    up: bool
    transport: str
    reason: str  # why it is not up
    key_id: str


def _words(numbers: Any) -> memoryview:
    """An array of 64-bit integers is used as it is."""
    try:
        view = memoryview(numbers)
    except TypeError:
        return memoryview(array.array("Q", numbers))
    if view.format in ("q", "Q", "l", "L") and view.itemsize == 8 and view.c_contiguous:
        return view
    return memoryview(array.array("Q", view.tolist()))


def _blocks(local: Numbers, remote: Numbers, lengths: Numbers | SupportsIndex) -> object:
    offsets = _words(local)
    if isinstance(lengths, int) or not isinstance(lengths, Iterable):
        lengths = array.array("Q", [operator.index(lengths)]) * (offsets.nbytes // 8)
    return offsets, _words(remote), _words(lengths)


class Peer:
    """
    A session with another engine. For each op, `NAME` blocks, `NAME_async` is a coroutine, and
    `start_NAME` returns an Op.
    A `timeout` is in seconds. None stands for the engine's, and math.inf for no limit.
    """

    def __init__(self, context: Context, handle: int, flags: int = 0) -> None:
        self._context = context
        self._handle = handle
        self._flags = flags

    def using(
        self,
        *,
        priority: Priority = Priority.NORMAL,
        checksum: bool = False,
        fail_fast: bool = False,
        once: bool = False,
    ) -> "Peer":
        """The same session, with these flags on each op that can have them."""
        flags = Priority(priority) | (checksum and CHECKSUM) | (fail_fast and FAIL_FAST)
        return Peer(self._context, self._handle, flags | (once and ONCE))

    def info(self) -> PeerInfo:
        return PeerInfo(*self._context.core.describe_peer(self._handle))

    def close(self) -> None:
        """Ends the session, and cancels its ops."""
        self._context.core.close_peer(self._handle)

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __eq__(self, other: object) -> bool:
        same_engine = isinstance(other, Peer) and other._context is self._context
        return same_engine and hash(other) == hash(self)

    def __hash__(self) -> int:
        return self._handle

    def _ask(self, kind: OpKind, timeout: float | None, convert: Any, **fields: object) -> Op[Any]:
        has_data = kind in (OpKind.READ, OpKind.WRITE, OpKind.SEND, OpKind.CALL)
        flags = self._flags & ~(ONCE if has_data else ONCE | CHECKSUM)
        return self._context.submit(convert, kind, flags, self._handle, timeout, **fields)

    def _write(self, notice: int | None, timeout: float | None, **fields: object) -> Op[None]:
        flags = self._flags | VISIBLE | (0 if notice is None else NOTICE)
        return self._context.submit(
            nothing, OpKind.WRITE, flags, self._handle, timeout, notice=notice or 0, **fields
        )

    def start_lookup(self, name: str, *, timeout: float | None = None) -> Op[Ticket]:
        """Gets the ticket of the peer's exposure of that name."""
        return self._ask(OpKind.LOOKUP, timeout, Ticket, name=name)

    def start_read(
        self, ticket: bytes, buffer: Buffer, offset: int = 0, *, timeout: float | None = None
    ) -> Op[None]:
        """Fills the whole buffer from that offset of the peer's memory."""
        return self._ask(OpKind.READ, timeout, nothing, ticket=ticket, buffer=buffer, offset=offset)

    def start_write(
        self,
        ticket: bytes,
        buffer: Buffer,
        offset: int = 0,
        *,
        notice: int | None = None,
        timeout: float | None = None,
    ) -> Op[None]:
        """Succeeds once the peer's CPU can read the data. The peer then gets any `notice`."""
        return self._write(notice, timeout, ticket=ticket, buffer=buffer, offset=offset)

    def start_read_blocks(
        self,
        ticket: bytes,
        buffer: Buffer,
        local_offsets: Numbers,
        remote_offsets: Numbers,
        lengths: Numbers | SupportsIndex,
        *,
        timeout: float | None = None,
    ) -> Op[None]:
        """Reads scattered blocks as one op. All is in bytes, and one length may stand for all."""
        blocks = _blocks(local_offsets, remote_offsets, lengths)
        return self._ask(OpKind.READ, timeout, nothing, ticket=ticket, buffer=buffer, blocks=blocks)

    def start_write_blocks(
        self,
        ticket: bytes,
        buffer: Buffer,
        local_offsets: Numbers,
        remote_offsets: Numbers,
        lengths: Numbers | SupportsIndex,
        *,
        notice: int | None = None,
        timeout: float | None = None,
    ) -> Op[None]:
        """Writes scattered blocks as one op. All is in bytes, and one length may stand for all."""
        blocks = _blocks(local_offsets, remote_offsets, lengths)
        return self._write(notice, timeout, ticket=ticket, buffer=buffer, blocks=blocks)

    def start_compare_and_swap(
        self, ticket: bytes, offset: int, expected: int, new: int, *, timeout: float | None = None
    ) -> Op[int]:
        """Sets a 64-bit word if it is as expected. Gives the old word."""
        return self._ask(
            OpKind.CAS, timeout, int, ticket=ticket, offset=offset, compare=expected, operand=new
        )

    def start_fetch_and_add(
        self, ticket: bytes, offset: int, amount: int, *, timeout: float | None = None
    ) -> Op[int]:
        """Adds to a 64-bit word, modulo 2**64. Gives the old word."""
        operand = operator.index(amount) % 2**64
        return self._ask(OpKind.FAA, timeout, int, ticket=ticket, offset=offset, operand=operand)

    def start_send(self, method: int, data: Buffer, *, timeout: float | None = None) -> Op[None]:
        """Succeeds once the peer's engine has the message."""
        return self._ask(OpKind.SEND, timeout, nothing, method=method, buffer=data)

    def start_call(
        self,
        method: int,
        data: Buffer = b"",
        *,
        loans: Sequence[tuple[Buffer, Rights]] = (),
        reply_size: int = 65536,
        timeout: float | None = None,
    ) -> Op[bytes]:
        """Gives the reply. Until then, the peer may use each loan with the rights beside it."""
        reply = bytearray(operator.index(reply_size))
        pairs = tuple((buffer, rights) for buffer, rights in loans)

        def convert(length: int) -> bytes:
            return bytes(memoryview(reply)[:length])

        return self._ask(
            OpKind.CALL, timeout, convert, method=method, buffer=data, reply=reply, loans=pairs
        )

    def start_fence(self, *, timeout: float | None = None) -> Op[None]:
        """Succeeds once no write that failed or was cancelled can still take effect there."""
        return self._ask(OpKind.FENCE, timeout, nothing)

    def start_evict(self, *, timeout: float | None = None) -> Op[None]:
        """Ends the session, and succeeds once none of the peer's ops can take effect here."""
        return self._context.submit(nothing, OpKind.EVICT, 0, self._handle, timeout)

    lookup, lookup_async = both_ways(start_lookup)
    read, read_async = both_ways(start_read)
    write, write_async = both_ways(start_write)
    read_blocks, read_blocks_async = both_ways(start_read_blocks)
    write_blocks, write_blocks_async = both_ways(start_write_blocks)
    compare_and_swap, compare_and_swap_async = both_ways(start_compare_and_swap)
    fetch_and_add, fetch_and_add_async = both_ways(start_fetch_and_add)
    send, send_async = both_ways(start_send)
    call, call_async = both_ways(start_call)
    fence, fence_async = both_ways(start_fence)
    evict, evict_async = both_ways(start_evict)
