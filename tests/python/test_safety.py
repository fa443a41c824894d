"""Buffers are held until their results, and misuse raises an exception."""

import asyncio
import gc
import math
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import haul

SERVER = """
    import haul
    engine = haul.Engine(pin=False)
    engine.expose("pool", bytearray(b"p") * (1 << 20))
    print(engine.listen())
"""


@pytest.fixture
def frozen(spawn, engine):
    child = spawn(SERVER)
    peer = engine.connect(child.words[0])
    ticket = peer.lookup("pool")
    child.freeze()
    return child, peer, ticket


def is_held(buffer):
    try:
        buffer.append(0)
    except BufferError:
        return True
    return False


def test_an_op_that_is_dropped_keeps_its_buffer(frozen):
    child, peer, ticket = frozen
    buffer = np.zeros(1 << 20, "B")
    alive = weakref.ref(buffer)
    peer.start_read(ticket, buffer)
    del buffer
    gc.collect()
    assert alive() is not None
    child.thaw()
    deadline = time.monotonic() + 30
    while alive() is not None and time.monotonic() < deadline:
        peer.lookup("pool")
    assert alive() is None


def test_a_timeout_returns_the_buffer(frozen):
    _, peer, ticket = frozen
    buffer = bytearray(100)
    op = peer.start_write(ticket, buffer, timeout=0.1)
    assert is_held(buffer) and not op.done()
    with pytest.raises(haul.Timeout) as caught:
        op.wait()
    assert caught.value.outcome is haul.Outcome.UNKNOWN and not is_held(buffer)


def test_ctrl_c_cancels_the_op(frozen, interrupt):
    _, peer, ticket = frozen
    buffer = bytearray(100)
    with pytest.raises(KeyboardInterrupt):
        interrupt()
        peer.read(ticket, buffer, timeout=math.inf)
    assert not is_held(buffer)


def test_ctrl_c_ends_a_receive(engine, interrupt):
    with pytest.raises(KeyboardInterrupt):
        interrupt()
        engine.subscribe(1).receive()


@pytest.mark.parametrize("turns", [0, 3])
def test_cancelling_a_task_cancels_its_op(frozen, turns):
    child, peer, ticket = frozen
    buffer = bytearray(100)

    async def main():
        task = asyncio.create_task(peer.read_async(ticket, buffer, timeout=math.inf))
        for _ in range(turns):
            await asyncio.sleep(0.01)
        while task.cancel():
            await asyncio.sleep(0.01)
        assert task.cancelled() and not is_held(buffer)

    asyncio.run(main())
    child.thaw()
    peer.read(ticket, bytearray(1))
    assert not any(buffer)


def test_closing_the_engine_ends_every_wait(frozen, engine):
    _, peer, ticket = frozen
    inboxes = [engine.subscribe(1), engine.subscribe(2)]
    buffer = bytearray(100)
    op = peer.start_read(ticket, buffer, timeout=math.inf)

    async def wait():
        read = peer.read_async(ticket, buffer, timeout=math.inf)
        await asyncio.gather(read, inboxes[1].receive_async(), return_exceptions=True)

    with ThreadPoolExecutor(3) as threads:
        waits = [threads.submit(f) for f in (op.wait, inboxes[0].receive)]
        loop = threads.submit(asyncio.run, wait())
        time.sleep(0.1)
        engine.close()
        assert all(isinstance(w.exception(30), haul.Error) for w in waits)
        loop.result(30)
    assert not is_held(buffer)


def test_an_engine_that_is_dropped_closes():
    memory = bytearray(8)
    engine = haul.Engine()
    engine.expose("memory", memory)
    assert is_held(memory)
    del engine
    assert not is_held(memory)


def test_threads_that_come_and_go_reuse_a_queue(peer, ticket):
    def run_threads():
        for _ in range(50):
            thread = threading.Thread(target=lambda: asyncio.run(asyncio.wait_for(
                peer.read_async(ticket, bytearray(1)), 30)))
            thread.start()
            thread.join()
        return len(os.listdir("/proc/self/fd"))

    assert run_threads() + 10 > run_threads()


MISUSES = {
    "peer.read(ticket, b'constant')": BufferError,
    "peer.read(ticket, np.array([None]))": TypeError,
    "peer.write(ticket, np.zeros(8)[::2])": ValueError,
    "peer.write(ticket, 'text')": TypeError,
    "peer.write(None, b'')": TypeError,
    "peer.write(bytes(96), b'x')": haul.Error,
    "peer.write(ticket, b'x', -1)": OverflowError,
    "peer.write(ticket, b'x', timeout=math.nan)": ValueError,
    "peer.write_blocks(ticket, b'x', [0], [0], 2)": ValueError,
    "peer.write_blocks(ticket, b'x', np.array([-1]), [0], 2)": ValueError,
    "peer.write_blocks(ticket, b'x', [0, 0], [0], 1)": ValueError,
    "peer.write_blocks(ticket, b'x', np.zeros(1), [0], 1)": TypeError,
    "peer.write_blocks(ticket, b'x', [0] * 70000, [0] * 70000, 1)": ValueError,
    "peer.call(1, loans=[(b'constant', haul.Rights.WRITE)])": BufferError,
    "peer.call(1, loans=[(b'x', haul.Rights.READ)] * 33)": ValueError,
    "peer.lookup('a\\0b')": ValueError,
    "engine.expose('constant', b'x')": BufferError,
    "engine.expose('empty', bytearray())": haul.Error,
    "engine.expose('objects', np.array([None]))": TypeError,
    "engine.connect('nonsense')": haul.Error,
    "haul.Engine(nonsense=1)": haul.Error,
    "haul.Engine(reactor=True)": haul.Error,
    "haul._core.Op()": TypeError,
    "engine.close() or peer.lookup('pool')": haul.Error,
    "engine.close() or engine.subscribe(1)": haul.Error,
    "peer.close() or peer.lookup('pool')": haul.Error,
}


@pytest.mark.parametrize("code", MISUSES)
def test_misuse_raises(engine, peer, ticket, code):
    with pytest.raises(MISUSES[code]):
        eval(code)


def test_a_forked_child_is_refused_and_harms_nothing(engine, peer, ticket):
    pid = os.fork()
    if not pid:
        try:
            peer.lookup("pool")
        except haul.Error as error:
            engine.close()
            os._exit("fork" not in error.reason)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0
    assert peer.lookup("pool") == ticket


def test_the_interpreter_exits_with_ops_in_flight(frozen, spawn):
    child = spawn(f"""
        import haul, math, threading
        engine = haul.Engine()
        peer = engine.connect("{frozen[0].words[0]}")
        peer.start_call(1, bytearray(1 << 20))
        threading.Thread(target=lambda: list(engine.subscribe(1)), daemon=True).start()
        print()
    """)
    child.process.stdin.close()
    assert child.process.wait(30) == 0
