"""
The Python interface of Mooncake's transfer engine, on haul. In place of `mooncake.engine`, import
`haul.mooncake`, at both ends. As there, a failure is a return value, and stderr says why.
"""

import ctypes
import enum
import mmap
import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from ._libmooncake import (
    ADDRESS, BUFFER_ENTRY, COMPLETED, INVALID_BATCH, REQUEST, WAITING, Notification, lib,
)

__all__ = ["TransferEngine", "TransferNotify", "TransferOpcode"]

_SIGNAL_MS = 50  # between two looks for Ctrl-C
_libc = ctypes.CDLL(None, use_errno=True)


class TransferOpcode(enum.IntEnum):
    Read = 0
    Write = 1


Read, Write = TransferOpcode.Read, TransferOpcode.Write
_Opcode = TransferOpcode


@dataclass
class TransferNotify:
    name: str = ""
    msg: str = ""


def _complain(text: str) -> int:
    print(f"haul-mooncake: {text}", file=sys.stderr)
    return -1


def _c_text(text: str) -> bytes:
    if "\0" in text:
        raise ValueError(f"{text!r} has a NUL")
    return text.encode(errors="surrogateescape")


def _copy(to: int, source: int, length: int) -> bool:
    """The kernel does it, so that a bad address is an error and not a crash."""
    one, done = ctypes.c_ulong(1), 0
    while done < length:
        left = length - done
        ends = BUFFER_ENTRY.pack(to + done, left), one, BUFFER_ENTRY.pack(source + done, left), one
        copied = _libc.process_vm_readv(os.getpid(), *ends, ctypes.c_ulong(0))
        if copied <= 0:
            return False
        done += copied
    return True


def _interruptibly(call: Callable[[], Any]) -> int:
    """For a call that waits for a peer. After Ctrl-C it runs on, and keeps its engine open."""
    results: list[int] = []
    thread = threading.Thread(target=lambda: results.append(call()), daemon=True)
    thread.start()
    thread.join()
    return results[0]


def _address_of(buffer: bytearray | mmap.mmap) -> int:
    return ctypes.addressof((ctypes.c_char * 0).from_buffer(buffer))


class TransferEngine:
    """Any number of threads may share one."""

    TransferOpcode = _Opcode

    def __init__(self) -> None:
        self._engine: int | None = None
        self._segments: dict[str, int] = {}
        self._managed: dict[int, mmap.mmap] = {}
        self._destroy = lib.destroyTransferEngine

    def __del__(self) -> None:
        self._destroy(self._engine)

    def __reduce__(self) -> str:
        raise TypeError("a TransferEngine cannot be copied")

    # ---- The engine ----

    def initialize(
        self, local_hostname: str, metadata_server: str, protocol: str, device_name: str | None
    ) -> int:
        if self._engine:
            return _complain("the engine has been initialized already")
        if protocol == "tcp":
            settings = "transports=shm,tcp"
        elif protocol in ("rdma", ""):
            settings = f"devices={device_name.replace(' ', '')}" if device_name else ""
        else:
            return _complain(f'haul has no protocol "{protocol}": use "rdma" or "tcp"')
        arguments = map(_c_text, (metadata_server, local_hostname, settings))
        self._engine = lib.haul_mooncake_open(*arguments)
        return 0 if self._engine else -1

    def initialize_ext(
        self,
        local_hostname: str,
        metadata_server: str,
        protocol: str,
        device_name: str | None,
        metadata_type: str,
    ) -> int:
        return self.initialize(local_hostname, metadata_server, protocol, device_name)

    def get_rpc_port(self) -> int:
        name = ctypes.create_string_buffer(1024)
        if lib.getLocalIpAndPort(self._engine, name, len(name)):
            return -1
        return int(name.value.rpartition(b":")[2])

    def send_probe(self, peer_server_name: str) -> int:
        name = _c_text(peer_server_name)
        return _interruptibly(lambda: lib.haul_mooncake_probe(self._engine, name, None))

    def warmup_efa_segment(self, segment_name: str) -> int:
        return self.send_probe(segment_name)

    def get_first_buffer_address(self, segment_name: str) -> int:
        name, first = _c_text(segment_name), ctypes.c_uint64()
        _interruptibly(lambda: lib.haul_mooncake_probe(self._engine, name, first))
        return first.value

    def get_notifies(self) -> list[TransferNotify]:
        count = ctypes.c_int()
        taken = lib.getNotifsFromEngine(self._engine, count)
        texts = [(taken[i].name, taken[i].msg) for i in range(count.value)]
        lib.freeNotifsMsgBuf(taken, count)
        return [TransferNotify(*(t.decode(errors="surrogateescape") for t in two)) for two in texts]

    # ---- Memory ----

    def register_memory(self, buffer_addr: int, capacity: int, location: str = "*") -> int:
        return self.batch_register_memory([buffer_addr], [capacity], location)

    def unregister_memory(self, buffer_addr: int) -> int:
        return self.batch_unregister_memory([buffer_addr])

    def batch_register_memory(
        self, buffer_addresses: Sequence[int], capacities: Sequence[int], location: str = "*"
    ) -> int:
        if len(buffer_addresses) != len(capacities):
            return _complain("the lists of addresses and capacities differ in length")
        entries = b"".join(map(BUFFER_ENTRY.pack, buffer_addresses, capacities))
        count = len(entries) // BUFFER_ENTRY.size
        return int(lib.registerLocalMemoryBatch(self._engine, entries, count, _c_text(location)))

    def batch_unregister_memory(self, buffer_addresses: Sequence[int]) -> int:
        packed = b"".join(map(ADDRESS.pack, buffer_addresses))
        count = len(packed) // ADDRESS.size
        return int(lib.unregisterLocalMemoryBatch(self._engine, packed, count))

    def allocate_managed_buffer(self, length: int) -> int:
        """Returns the address of registered memory, or 0."""
        try:
            memory = mmap.mmap(-1, max(length, 1), flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            _complain(f"cannot allocate {length} bytes: {error}")
            return 0
        address = _address_of(memory)
        self._managed[address] = memory
        if self.register_memory(address, len(memory)):
            del self._managed[address]
            return 0
        return address

    def free_managed_buffer(self, buffer_addr: int, length: int) -> int:
        if buffer_addr not in self._managed:
            return _complain(f"{buffer_addr:#x} is not from allocate_managed_buffer()")
        if error := self.unregister_memory(buffer_addr):
            return error
        del self._managed[buffer_addr]
        return 0

    def write_bytes_to_buffer(self, dest_address: int, src_ptr: bytes | str, length: int) -> int:
        data = bytearray(src_ptr.encode() if isinstance(src_ptr, str) else src_ptr)
        if 0 <= length <= len(data) and _copy(dest_address, _address_of(data), length):
            return 0
        return _complain(f"cannot copy {length} of {len(data)} bytes to {dest_address:#x}")

    def read_bytes_from_buffer(self, source_address: int, length: int) -> bytes:
        data = bytearray(length)
        if not _copy(_address_of(data), source_address, length):
            raise OSError(ctypes.get_errno(), f"cannot read {length} bytes at {source_address:#x}")
        return bytes(data)

    # ---- Transfers ----

    def _submit(
        self,
        target: str,
        lists: tuple[Sequence[int], Sequence[int], Sequence[int]],
        opcode: _Opcode,
        notify: TransferNotify | None,
    ) -> int:
        """Returns the id of a batch, or 0."""
        buffers, addresses, lengths = lists
        if not len(buffers) == len(addresses) == len(lengths):
            _complain("the lists of buffers, addresses and lengths differ in length")
            return 0
        segment = self._segments.get(target)
        if segment is None:
            name = _c_text(target)
            if (segment := _interruptibly(lambda: lib.openSegment(self._engine, name))) < 0:
                return 0
            self._segments[target] = segment
        fields = repeat(opcode), buffers, repeat(segment), addresses, lengths
        requests = b"".join(map(REQUEST.pack, *fields))
        count = len(requests) // REQUEST.size
        more = [Notification(_c_text(notify.name), _c_text(notify.msg))] if notify else []
        submit = lib.submitTransferWithNotify if notify else lib.submitTransfer
        batch = int(lib.allocateBatchID(self._engine, count))
        if batch == INVALID_BATCH:
            return 0
        if submit(self._engine, batch, requests, count, *more):
            lib.freeBatchID(self._engine, batch)
            return 0
        return batch

    def _wait(self, batch: int) -> bool:
        while (status := lib.haul_mooncake_wait(self._engine, batch, _SIGNAL_MS)) == WAITING:
            pass
        return bool(status == COMPLETED)

    def get_batch_transfer_status(self, batch_ids: Sequence[int]) -> int:
        """Waits for all of the batches, and frees them. Ctrl-C cancels them."""
        batches = list(dict.fromkeys(batch_ids))
        succeeded: list[bool] = []
        try:
            for batch in batches:
                succeeded.append(self._wait(batch))
        finally:
            for batch in batches[len(succeeded):]:
                lib.haul_mooncake_cancel(self._engine, batch)
            for batch in batches[len(succeeded):]:
                self._wait(batch)
            for batch in batches:
                lib.freeBatchID(self._engine, batch)
        return 0 if all(succeeded) else -1

    def transfer_check_status(self, batch_id: int) -> int:
        """Returns 0 while it is under way. Otherwise frees it, and returns 1 or -1."""
        if lib.haul_mooncake_wait(self._engine, batch_id, 0) == WAITING:
            return 0
        return self.get_batch_transfer_status([batch_id]) or 1

    def batch_transfer_async(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        opcode: _Opcode,
        transport_hint: str = "",
    ) -> int:
        return self._submit(target_hostname, (buffers, peer_buffer_addresses, lengths), opcode, None)

    def batch_transfer_sync(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        opcode: _Opcode,
        notify: TransferNotify | None = None,
        transport_hint: str = "",
    ) -> int:
        lists = buffers, peer_buffer_addresses, lengths
        batch = self._submit(target_hostname, lists, opcode, notify)
        return self.get_batch_transfer_status([batch]) if batch else -1

    def transfer_sync(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        opcode: _Opcode,
        notify: TransferNotify | None = None,
        transport_hint: str = "",
    ) -> int:
        lists = [buffer], [peer_buffer_address], [length]
        return self.batch_transfer_sync(target_hostname, *lists, opcode, notify)

    def transfer_sync_read(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
    ) -> int:
        return self.transfer_sync(target_hostname, buffer, peer_buffer_address, length, Read)

    def transfer_sync_write(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
    ) -> int:
        return self.transfer_sync(target_hostname, buffer, peer_buffer_address, length, Write)

    def transfer_submit_write(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
    ) -> int:
        return self._submit(target_hostname, ([buffer], [peer_buffer_address], [length]), Write, None)

    def batch_transfer_sync_read(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        lists = buffers, peer_buffer_addresses, lengths
        return self.batch_transfer_sync(target_hostname, *lists, Read)

    def batch_transfer_sync_write(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        lists = buffers, peer_buffer_addresses, lengths
        return self.batch_transfer_sync(target_hostname, *lists, Write)

    def batch_transfer_async_read(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        lists = buffers, peer_buffer_addresses, lengths
        return self.batch_transfer_async(target_hostname, *lists, Read)

    def batch_transfer_async_write(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        lists = buffers, peer_buffer_addresses, lengths
        return self.batch_transfer_async(target_hostname, *lists, Write)
