"""What peers send: messages, calls, notices and events."""

import asyncio
import enum
import errno
import math
import time
import weakref
from functools import partial

from . import _core
from ._errors import Outcome, Timeout
from ._op import FOREVER, Context, Op, OpKind, Queue, both_ways, nothing, wake
from ._peer import TICKET_SIZE, Buffer, Peer, Ticket

NOTICES = 0xFFFFFF00
PEERS = 0xFFFFFF01


class Kind(enum.Enum):
    MESSAGE = 64
    CALL = 65
    NOTICE = 66
    PEER_UP = 67
    PEER_DOWN = 68
    PEER_RESTARTED = 69
    PEER_CLOSED = 70


class Message:
    """
    `data` is a copy of the payload, `loans` has a ticket for each buffer that was lent, and `value`
    is a notice. A call that is dropped with no reply fails at the caller.
    """

    def __init__(
        self, context: Context, fields: tuple[int, int, int, int, bytes, bytes, _core.Request | None]
    ) -> None:
        kind, peer, self.method, self.value, self.data, tickets, self._request = fields
        self.kind = Kind(kind)
        self.peer = Peer(context, peer)
        starts = range(0, len(tickets), TICKET_SIZE)
        self.loans = [Ticket(tickets[start:start + TICKET_SIZE]) for start in starts]
        self._context = context

    def start_reply(self, data: Buffer = b"", *, timeout: float | None = None) -> Op[None]:
        if not self._request:
            raise ValueError(f"only a call can have a reply, and this is a {self.kind.name}")
        return self._context.submit(
            nothing, OpKind.REPLY, 0, 0, timeout, buffer=data, request=self._request
        )

    reply, reply_async = both_ways(start_reply)


def _wake_all(futures: set[asyncio.Future[None]]) -> None:
    for future in list(futures):
        wake(future)


class Inbox:
    """Receives some topics, until it is closed or dropped. `for` and `async for` work on it."""

    def __init__(self, context: Context, topics: tuple[int, ...]) -> None:
        self._context = context
        self._waiters: set[asyncio.Future[None]] = set()
        self._queue = Queue(context.core.open_queue(1), partial(_wake_all, self._waiters))
        weakref.finalize(self, self._queue.core.close)
        for topic in topics:
            self._queue.core.subscribe(topic)

    def _take(self, timeout_ms: int) -> Message | None:
        fields = self._queue.core.receive(timeout_ms)
        return Message(self._context, fields) if fields else None

    def receive(self, timeout: float | None = None) -> Message:
        """Waits for ever by default. A timeout of 0 only looks."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            left = max(deadline - time.monotonic(), 0)
            if message := self._take(math.ceil(min(left * 1000, FOREVER))):
                return message
            if not left:
                raise Timeout(-errno.ETIMEDOUT, Outcome.NOT_APPLIED, "nothing has arrived")

    async def receive_async(self) -> Message:
        """Cancelling it loses no message."""
        loop = asyncio.get_running_loop()
        while True:
            self._waiters.add(woken := loop.create_future())
            try:
                if message := self._take(0):
                    return message
                with self._queue.watched(loop):
                    await woken
            finally:
                self._waiters.discard(woken)

    def close(self) -> None:
        self._queue.core.close()
        _wake_all(self._waiters)

    def __enter__(self) -> "Inbox":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> "Inbox":
        return self

    def __aiter__(self) -> "Inbox":
        return self

    def __next__(self) -> Message:
        try:
            return self.receive()
        except OSError as error:
            if error.errno == errno.ESHUTDOWN:
                raise StopIteration from None
            raise

    async def __anext__(self) -> Message:
        try:
            return await self.receive_async()
        except OSError as error:
            if error.errno == errno.ESHUTDOWN:
                raise StopAsyncIteration from None
            raise
