"""Engines, and the memory that they expose or register."""

import os
from typing import TypeVar

from . import _core
from ._inbox import Inbox
from ._op import Context, Op, OpKind, both_ways, nothing
from ._peer import Buffer, Peer, Rights, Ticket

R = TypeVar("R", bound="Region")


class Region:
    """Memory that the engine holds until close(), even if this object is dropped."""

    def __init__(self, context: Context, hold: int) -> None:
        self._context = context
        self._hold = hold

    def close(self) -> None:
        """After this, neither haul nor a peer has any use of the buffer through it."""
        self._context.core.release(self._hold)

    def __enter__(self: R) -> R:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Exposure(Region):
    """A region that peers may access."""

    def __init__(self, context: Context, hold: int, ticket: bytes) -> None:
        super().__init__(context, hold)
        self.ticket = Ticket(ticket)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


class Engine:
    """
    The keywords are haul's configuration keys. With `log_level`, it logs to stderr.
    Any thread may use it, and any object that comes from it.
    """

    def __init__(self, **settings: str | int | bool | os.PathLike[str]) -> None:
        texts = {key: _text(value) for key, value in settings.items()}
        self._context = Context(_core.Engine(texts, "log_level" in settings))

    def listen(self, address: str = "127.0.0.1:0") -> str:
        """Accepts peers at HOST:PORT. Returns the address, with the port that 0 has picked."""
        return self._context.core.listen(address)

    def connect(self, address: str) -> Peer:
        """Returns at once. Ops wait until the connection is ready."""
        return Peer(self._context, self._context.core.connect(address))

    def expose(
        self, name: str, buffer: Buffer, rights: Rights = Rights.READ | Rights.WRITE
    ) -> Exposure:
        """Lets every peer access a buffer under a name."""
        if not isinstance(name, str):
            raise TypeError(f"an exposure's name must be a str, not {type(name).__name__}")
        return Exposure(self._context, *self._context.core.hold(buffer, name, rights))

    def register(self, buffer: Buffer) -> Region:
        """Spares the ops on a buffer a registration each. Peers get no access."""
        return Region(self._context, self._context.core.hold(buffer, None, 0)[0])

    def subscribe(self, topic: int, *topics: int) -> Inbox:
        """A topic is a method's number, haul.NOTICES or haul.PEERS. Subscribe before listen()."""
        return Inbox(self._context, (topic, *topics))

    def start_drain(self, *, timeout: float | None = None) -> Op[None]:
        """Refuses new peers, sends and calls, and succeeds once those under way have ended."""
        return self._context.submit(nothing, OpKind.DRAIN, 0, 0, timeout)

    drain, drain_async = both_ways(start_drain)

    def metrics(self) -> str:
        """All counters, as Prometheus text."""
        return self._context.core.metrics()

    def close(self) -> None:
        """Cancels every op, ends every session, and lets go of every buffer."""
        self._context.core.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
