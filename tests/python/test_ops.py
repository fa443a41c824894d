"""What each op does."""

import array
import asyncio
import errno
import mmap
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import haul

METHOD = 7


@pytest.mark.parametrize("make", [bytearray, lambda n: mmap.mmap(-1, n), lambda n: np.zeros(n // 4, "f")])
def test_any_buffer_is_written_and_read(peer, ticket, pool, make):
    data = np.random.default_rng(1).bytes(1 << 20)
    buffer = make(len(data))
    peer.write(ticket, data, 100)
    assert pool[100:100 + len(data)] == data
    peer.read(ticket, buffer, 100)
    assert bytes(buffer) == data


@pytest.mark.parametrize("make", [list, np.array, lambda x: np.array(x, "i"), lambda x: array.array("Q", x),
                                  lambda x: np.repeat(x, 2)[::2]])
def test_blocks_are_scattered(peer, ticket, pool, make):
    peer.write_blocks(ticket, b"abcdef", make([4, 0]), make([10, 20]), make([2, 3]))
    assert (pool[10:13], pool[20:24]) == (b"ef\0", b"abc\0")
    back = bytearray(5)
    peer.read_blocks(ticket, back, make([0, 3]), make([20, 10]), np.int64(2))
    assert back == b"ab\0ef"


def test_an_error_has_the_status_outcome_and_reason(peer, ticket):
    with pytest.raises(haul.Error) as caught:
        peer.write(ticket, b"xx", ticket.length - 1)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.status, error.errno) == (-errno.ERANGE, errno.ERANGE)
    assert error.outcome is haul.Outcome.NOT_APPLIED
    assert error.reason and error.reason in str(error)


def test_atomics(peer, ticket):
    assert peer.fetch_and_add(ticket, 8, 5) == 0
    assert peer.fetch_and_add(ticket, 8, -2) == 5
    assert peer.compare_and_swap(ticket, 8, 3, 9) == 3
    assert peer.compare_and_swap(ticket, 8, 3, 1) == 9


def test_flags_go_only_on_the_ops_that_take_them(peer, pool):
    careful = peer.using(priority=haul.Priority.LOW, checksum=True, once=True, fail_fast=True)
    ticket = careful.lookup("pool")
    careful.write(ticket, b"a")
    careful.read(ticket, bytearray(1))
    assert careful.fetch_and_add(ticket, 0, 0) == ord("a")
    careful.fence()
    assert careful == peer


def test_messages_notices_and_calls(target, peer, ticket, transport):
    inbox = target.subscribe(METHOD, haul.NOTICES)
    peer.send(METHOD, b"x" * 100_000)
    assert inbox.receive().data == b"x" * 100_000
    peer.write(ticket, b"y", notice=42)
    assert inbox.receive().value == 42

    lent = bytearray(3)
    op = peer.start_call(METHOD, b"fill", loans=[(lent, haul.Rights.WRITE)])
    call = inbox.receive()
    call.peer.write(call.loans[0], b"abc")
    call.reply(b"done")
    assert (op.wait(), lent) == (b"done", b"abc")
    assert call.peer.info().transport == transport
    with pytest.raises(ValueError, match="already"):
        call.reply()
    with pytest.raises(TimeoutError):
        inbox.receive(timeout=0)


def test_a_call_that_is_dropped_fails(target, peer):
    inbox = target.subscribe(METHOD)
    op = peer.start_call(METHOD)
    inbox.receive()
    with pytest.raises(haul.Error) as caught:
        op.wait()
    assert caught.value.errno == errno.ENOMSG


def test_an_exposure_ends_with_its_block(target, peer):
    memory = bytearray(8)
    with target.expose("brief", memory) as exposure:
        peer.write(exposure.ticket, b"a")
        with pytest.raises(BufferError):
            memory.clear()
    memory.clear()
    with pytest.raises(haul.Error) as caught:
        peer.write(exposure.ticket, b"b")
    assert caught.value.errno == errno.ESTALE


def test_threads_share_a_peer_and_each_others_ops(peer, ticket):
    with ThreadPoolExecutor(8) as threads:
        ops = list(threads.map(lambda _: peer.start_fetch_and_add(ticket, 0, 1), range(2000)))
        assert sorted(threads.map(haul.Op.wait, ops)) == list(range(2000))


def test_more_tasks_than_a_queue_holds(peer, ticket):
    async def main():
        return await asyncio.gather(*(peer.fetch_and_add_async(ticket, 0, 1) for _ in range(10_000)))

    assert sorted(asyncio.run(main())) == list(range(10_000))


def test_one_loop_serves_and_calls(target, peer):
    async def serve(inbox):
        async for call in inbox:
            await call.reply_async(call.data[::-1])

    async def main():
        with target.subscribe(METHOD) as inbox:
            servers = asyncio.gather(serve(inbox), serve(inbox))
            for i in range(200):
                assert await peer.call_async(METHOD, b"ab%d" % i) == (b"ab%d" % i)[::-1]
        await servers

    asyncio.run(main())
