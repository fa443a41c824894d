"""Ops, the queue that each thread submits them to, and waiting for them under asyncio."""

import asyncio
import contextlib
import enum
import functools
import inspect
import math
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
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


class Waiters:
    """Tasks of any event loop, which any thread may wake."""

    def __init__(self) -> None:
        self._futures: set[asyncio.Future[None]] = set()

    @contextlib.contextmanager
    def joined(self) -> Iterator[asyncio.Future[None]]:
        future = asyncio.get_running_loop().create_future()
        self._futures.add(future)
        try:
            yield future
        finally:
            self._futures.discard(future)

    def wake(self) -> None:
        for future in list(self._futures):
            loop = future.get_loop()
            if loop is asyncio._get_running_loop():
                _resolve(future)
            elif not loop.is_closed():
                loop.call_soon_threadsafe(_resolve, future)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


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
        self._waiters = Waiters()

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
        with self._waiters.joined() as woken:
            if self._core.on_done(self._waiters.wake):
                with self._queue.watched(woken.get_loop()):
                    await woken

    def __await__(self) -> Generator[Any, None, T]:
        """Cancelling the task cancels the op, and takes effect once the op has ended."""
        try:
            yield from self._end().__await__()
        except asyncio.CancelledError:
            self.cancel()
            yield from self._end().__await__()
            raise
        return self.wait()


def blocking(start: Callable[P, Op[T]]) -> Callable[P, T]:
    """From a method `NAME_async`, makes the method `NAME`, which waits for the result."""

    @functools.wraps(start)
    def run(*args: P.args, **keywords: P.kwargs) -> T:
        return start(*args, **keywords).wait()

    run.__name__ = start.__name__.removesuffix("_async")
    run.__qualname__ = start.__qualname__.removesuffix("_async")
    signature = inspect.signature(start)
    result = signature.return_annotation.__args__[0]
    setattr(run, "__signature__", signature.replace(return_annotation=result))
    return run
