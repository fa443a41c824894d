"""Ops, the queue that each thread submits them to, and waiting for them under asyncio."""

import asyncio
import contextlib
import enum
import inspect
import math
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Generic, ParamSpec, TypeVar

from . import _core

T = TypeVar("T")
P = ParamSpec("P")

QUEUE_DEPTH = 4096
FOREVER = 2**32 - 1


class OpKind(enum.IntEnum):
    LOOKUP = 16
    READ = 17
    WRITE = 18
    CAS = 19
    FAA = 20
    SEND = 21
    CALL = 22
    REPLY = 23
    FENCE = 26
    EVICT = 27
    DRAIN = 32


def milliseconds(timeout: float | None) -> int:
    """0 stands for the engine's own time-out."""
    if timeout is None:
        return 0
    if not timeout > 0:
        raise ValueError(f"a timeout must be a positive number of seconds, not {timeout}")
    return math.ceil(min(timeout * 1000, FOREVER))


class Queue:
    """Each event loop watches it for as long as a task of that loop waits."""

    def __init__(self, core: _core.Queue, on_readable: Callable[[], object]) -> None:
        self.core = core
        self._on_readable = on_readable
        self._watches: dict[asyncio.AbstractEventLoop, tuple[int, int]] = {}

    @contextlib.contextmanager
    def watched(self, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        fd, tasks = self._watches.get(loop) or (self.core.copy_fd(), 0)
        if not tasks:
            loop.add_reader(fd, self._on_readable)
        self._watches[loop] = fd, tasks + 1
        try:
            yield
        finally:
            tasks = self._watches.pop(loop)[1] - 1
            if tasks:
                self._watches[loop] = fd, tasks
            else:
                loop.remove_reader(fd)
                os.close(fd)


def wake(future: asyncio.Future[None]) -> None:
    """From any thread."""
    loop = future.get_loop()
    if loop is asyncio._get_running_loop():
        if not future.done():
            future.set_result(None)
    elif not loop.is_closed():
        loop.call_soon_threadsafe(wake, future)


class _Lease:
    """Ends with its thread."""

    def __init__(self, queue: Queue, idle: list[Queue]) -> None:
        self.queue = queue
        weakref.finalize(self, idle.append, queue)


class Context:
    """What all the objects of one engine share. The engine closes when the last of them is gone."""

    def __init__(self, core: _core.Engine) -> None:
        self.core = core
        self._local = threading.local()
        self._idle: list[Queue] = []
        weakref.finalize(self, core.close)

    def _queue(self) -> Queue:
        lease: _Lease | None = getattr(self._local, "lease", None)
        if not lease:
            try:
                queue = self._idle.pop()
            except IndexError:
                core = self.core.open_queue(QUEUE_DEPTH)
                queue = Queue(core, core.poll)
            lease = self._local.lease = _Lease(queue, self._idle)
        return lease.queue

    def submit(
        self,
        convert: Callable[[Any], T],
        kind: OpKind,
        flags: int,
        peer: int,
        timeout: float | None,
        **fields: object,
    ) -> "Op[T]":
        queue = self._queue()
        core = queue.core.submit(kind, flags, peer, milliseconds(timeout), **fields)
        return Op(self, queue, core, convert)


def nothing(_: object) -> None:
    return None


class Op(Generic[T]):
    """An op that has been submitted. It runs, and holds its buffers, even if it is dropped."""

    def __init__(
        self, context: Context, queue: Queue, core: _core.Op, convert: Callable[[Any], T]
    ) -> None:
        self._context = context
        self._queue = queue
        self._core = core
        self._convert = convert

    def wait(self) -> T:
        """Returns the result, or raises haul.Error. Ctrl-C cancels the op."""
        return self._convert(self._core.wait())

    def done(self) -> bool:
        self._queue.core.poll()
        return self._core.is_done()

    def cancel(self) -> None:
        """Does not wait. The op still gets a result, and may still succeed."""
        self._core.cancel()

    async def _end(self) -> None:
        loop = asyncio.get_running_loop()
        woken = loop.create_future()
        if self._core.on_done(lambda: wake(woken)):
            with self._queue.watched(loop):
                await woken

    async def _wait_in_task(self) -> T:
        """Cancelling the task cancels the op, and takes effect once the op has ended."""
        cancelled = None
        while not self._core.is_done():
            try:
                await self._end()
            except asyncio.CancelledError as error:
                cancelled = error
                self.cancel()
        if cancelled:
            raise cancelled
        return self.wait()


def both_ways(
    start: Callable[P, Op[T]]
) -> tuple[Callable[P, T], Callable[P, Coroutine[Any, Any, T]]]:
    """From a method `start_NAME`, makes `NAME` and `NAME_async`."""

    def blocking(*args: P.args, **keywords: P.kwargs) -> T:
        return start(*args, **keywords).wait()

    async def coroutine(*args: P.args, **keywords: P.kwargs) -> T:
        return await start(*args, **keywords)._wait_in_task()

    signature = inspect.signature(start)
    signature = signature.replace(return_annotation=signature.return_annotation.__args__[0])
    for way, suffix in ((blocking, ""), (coroutine, "_async")):
        way.__doc__ = start.__doc__
        way.__name__ = start.__name__.removeprefix("start_") + suffix
        way.__qualname__ = start.__qualname__.replace("start_", "") + suffix
        setattr(way, "__signature__", signature)
    return blocking, coroutine
