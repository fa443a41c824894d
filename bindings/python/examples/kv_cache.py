"""
A decoder pulls a prompt's KV-cache blocks from the process that has computed them. Each side keeps
the blocks wherever it had room. Run it with no arguments; it needs NumPy.
"""

import multiprocessing
from multiprocessing.connection import Connection

import numpy as np
from numpy.typing import NDArray

import haul

BLOCKS, TOKENS, WIDTH = 2048, 16, 512  # so a block is 16 KiB of float16
PROMPT_BLOCKS = 1000
WHERE, RELEASE = 1, 2  # methods


def empty_cache() -> NDArray[np.float16]:
    return np.zeros((BLOCKS, TOKENS, WIDTH), np.float16)


def free_slots() -> NDArray[np.int64]:
    return np.random.default_rng().permutation(BLOCKS)[:PROMPT_BLOCKS]


def prefill(parent: Connection) -> None:
    cache, slots = empty_cache(), free_slots()
    cache[slots] = np.arange(PROMPT_BLOCKS).reshape(-1, 1, 1)
    with haul.Engine() as engine, engine.subscribe(WHERE, RELEASE) as inbox:
        engine.expose("cache", cache, haul.Rights.READ)
        parent.send(engine.listen("127.0.0.1:0"))
        inbox.receive(timeout=30).reply(slots)
        inbox.receive(timeout=30)
        engine.drain()


def decode(address: str) -> None:
    cache, slots = empty_cache(), free_slots()
    size = cache[0].nbytes
    with haul.Engine() as engine, engine.register(cache), engine.connect(address) as peer:
        theirs = np.frombuffer(peer.call(WHERE), np.int64)
        peer.read_blocks(peer.lookup("cache"), cache, slots * size, theirs * size, size)
        transport = peer.info().transport
        peer.send(RELEASE, b"")
    if not (cache[slots] == np.arange(PROMPT_BLOCKS).reshape(-1, 1, 1)).all():
        raise SystemExit("the blocks are wrong")
    print(f"moved {PROMPT_BLOCKS} blocks of {size} bytes by {transport}")


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    producer = multiprocessing.Process(target=prefill, args=(theirs,))
    producer.start()
    decode(ours.recv())
    producer.join()
    raise SystemExit(producer.exitcode)
