"""Mooncake's Python interface."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from haul.mooncake import TransferEngine, TransferNotify, TransferOpcode

SIZE = 1 << 20
SERVER = """
    from haul.mooncake import TransferEngine
    engine = TransferEngine()
    engine.initialize("{}", "P2PHANDSHAKE", "tcp", "")
    base = engine.allocate_managed_buffer(1 << 20)
    print(f"127.0.0.1:{{engine.get_rpc_port()}}", base)
"""


class Side:
    def __init__(self):
        self.engine = TransferEngine()
        assert self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "") == 0
        self.name = f"127.0.0.1:{self.engine.get_rpc_port()}"
        self.data = np.zeros(SIZE, "B")
        self.base = self.data.ctypes.data
        assert self.engine.register_memory(self.base, SIZE) == 0


@pytest.fixture(autouse=True)
def options(transport, monkeypatch):
    monkeypatch.setenv("HAUL_OPTIONS", f"transports={transport} pin=no")


@pytest.fixture
def here():
    return Side()


@pytest.fixture
def there():
    return Side()


def serve(spawn, name="127.0.0.1"):
    child = spawn(SERVER.format(name))
    return child, child.words[0], int(child.words[1])


def test_many_threads_share_an_engine(here, there):
    def work(index):
        at = index * 4096
        for turn in range(1, 50):
            here.data[at:at + 2048] = turn
            assert here.engine.transfer_sync_write(there.name, here.base + at, there.base + at, 2048) == 0
            assert here.engine.batch_transfer_sync_read(
                there.name, [here.base + at + 2048], [there.base + at], [2048]) == 0
            assert (here.data[at + 2048:at + 4096] == turn).all()

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(16)))


def test_a_batch_spans_many_buffers_and_overflows_a_queue(here, there):
    parts, count = np.zeros((100, 256), "B"), 20_000
    bases = [part.ctypes.data for part in parts]
    assert there.engine.batch_register_memory(bases, [256] * 100) == 0
    here.data[:count] = np.arange(count) % 251
    addresses = [bases[i % 100] + i // 100 for i in range(count)]
    buffers = range(here.base, here.base + count)
    batch = here.engine.batch_transfer_async_write(there.name, buffers, addresses, [1] * count)
    assert here.engine.get_batch_transfer_status([batch]) == 0
    assert (parts[:, :200].T.ravel() == here.data[:count]).all()


def test_a_new_registration_replaces_what_a_peer_knew(here, there, capfd):
    here.data[:] = 1
    assert there.engine.unregister_memory(there.base) == 0
    for length in (100, 200, 50):
        assert there.engine.register_memory(there.base, length) == 0
        assert here.engine.transfer_sync_write(there.name, here.base, there.base, length) == 0
        assert here.engine.transfer_sync_write(there.name, here.base, there.base, length + 1) == -1
        assert there.engine.unregister_memory(there.base) == 0
    assert here.engine.transfer_sync_write(there.name, here.base, there.base, 1) == -1
    assert there.data.sum() == 200
    assert "no buffer that the peer has registered" in capfd.readouterr().err


def test_a_peer_that_restarts_is_reached_at_once(here, spawn, capfd):
    name = "127.0.0.1"
    for _ in range(3):
        child, name, base = serve(spawn, name)
        assert here.engine.transfer_sync_read(name, here.base, base, SIZE) == 0
        assert here.engine.get_first_buffer_address(name) == base
        child.kill()
        assert here.engine.transfer_sync_write(name, here.base, base, SIZE) == -1
        assert here.engine.send_probe(name) != 0
    assert "this side closed" not in capfd.readouterr().err


def test_a_write_that_timed_out_does_not_land_after_a_later_one(spawn, monkeypatch):
    child, name, base = serve(spawn)
    monkeypatch.setenv("MC_TRANSFER_TIMEOUT", "1")
    here = Side()
    assert here.engine.transfer_sync_write(name, here.base, base, SIZE) == 0
    child.freeze()
    here.data[:] = 1
    assert here.engine.transfer_sync_write(name, here.base, base, SIZE) == -1
    here.data[:] = 2
    child.thaw()
    deadline = time.monotonic() + 30
    while here.engine.transfer_sync_write(name, here.base, base, 8):
        assert time.monotonic() < deadline
    read = f"engine.read_bytes_from_buffer(base, {SIZE})"
    assert child.ask(f"{read}.count(2), {read}[:8]") == (8, b"\2" * 8)


def test_ctrl_c_cancels_a_transfer(here, spawn, interrupt):
    child, name, base = serve(spawn)
    assert here.engine.transfer_sync_read(name, here.base, base, SIZE) == 0
    child.freeze()
    with pytest.raises(KeyboardInterrupt):
        interrupt()
        here.engine.transfer_sync_read(name, here.base, base, SIZE)
    with pytest.raises(KeyboardInterrupt):
        interrupt()
        here.engine.send_probe(name)


def test_freeing_a_buffer_waits_for_its_transfers(here, spawn):
    child, name, base = serve(spawn)
    buffer = here.engine.allocate_managed_buffer(64)
    assert here.engine.transfer_sync_read(name, buffer, base, 64) == 0
    child.freeze()
    batch = here.engine.batch_transfer_async_read(name, [buffer], [base], [64])
    threading.Timer(0.3, child.thaw).start()
    assert here.engine.free_managed_buffer(buffer, 64) == 0
    assert here.engine.transfer_check_status(batch) == 1


def test_a_notification_follows_only_a_transfer_that_succeeded(here, there):
    for address, result in ((there.base, 0), (8, -1)):
        note = TransferNotify("é", str(address))
        write = TransferOpcode.Write
        assert here.engine.transfer_sync(there.name, here.base, address, 8, write, note) == result
    assert there.engine.get_notifies() == [TransferNotify("é", str(there.base))]
    assert there.engine.get_notifies() == []


def test_managed_buffers_and_polling(here):
    engine = here.engine
    buffer = engine.allocate_managed_buffer(100)
    assert engine.write_bytes_to_buffer(buffer, b"hello", 5) == 0
    batch = engine.transfer_submit_write(here.name, buffer, buffer + 5, 5)
    while not (status := engine.transfer_check_status(batch)):
        pass
    assert status == 1 and engine.read_bytes_from_buffer(buffer, 10) == b"hellohello"
    assert engine.transfer_check_status(batch) == -1
    assert engine.free_managed_buffer(buffer, 100) == 0
    assert engine.write_bytes_to_buffer(8, b"x", 1) == -1


def test_what_cannot_work_says_what_to_do(here, there, capfd):
    def says(result, advice):
        assert result < 0 and advice in capfd.readouterr().err

    says(TransferEngine().initialize("127.0.0.1", "etcd://127.0.0.1:1", "tcp", ""), "P2PHANDSHAKE")
    says(TransferEngine().initialize("0.0.0.0", "P2PHANDSHAKE", "tcp", ""), "haul keygen")
    says(TransferEngine().register_memory(here.base, 1), "no engine")
    says(here.engine.register_memory(4096, 4096, "cuda:0"), "host memory")
    address = 4096  # which the CPU cannot read, as with a GPU's memory
    says(here.engine.register_memory(address, 4096), "GPU")
    says(here.engine.transfer_sync_write(there.name, address, there.base, 8), "register it")
    says(here.engine.register_memory(here.base + 1, 1), "overlap")
