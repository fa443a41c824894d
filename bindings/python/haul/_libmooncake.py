"""The C library libhaul-mooncake, through ctypes, which lets go of the GIL during each call."""

import ctypes
import struct
from ctypes import POINTER, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from . import _core  # noqa: F401 (it has loaded libhaul)

WAITING, COMPLETED = 0, 4
INVALID_BATCH = 2**64 - 1

REQUEST = struct.Struct("@iPiQQ")
BUFFER_ENTRY = struct.Struct("@PN")
ADDRESS = struct.Struct("@P")


class Notification(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("msg", c_char_p)]


lib = ctypes.CDLL(str(Path(__file__).with_name("libhaul-mooncake.so.0")))

_SIGNATURES: dict[str, list[type]] = {
    "haul_mooncake_open": [c_void_p, c_char_p, c_char_p, c_char_p],
    "haul_mooncake_probe": [c_int, c_void_p, c_char_p, POINTER(c_uint64)],
    "haul_mooncake_wait": [c_int, c_void_p, c_uint64, c_uint32],
    "haul_mooncake_cancel": [c_int, c_void_p, c_uint64],
    "destroyTransferEngine": [c_int, c_void_p],
    "getLocalIpAndPort": [c_int, c_void_p, c_char_p, c_size_t],
    "registerLocalMemoryBatch": [c_int, c_void_p, c_char_p, c_size_t, c_char_p],
    "unregisterLocalMemoryBatch": [c_int, c_void_p, c_char_p, c_size_t],
    "openSegment": [c_int32, c_void_p, c_char_p],
    "getNotifsFromEngine": [POINTER(Notification), c_void_p, POINTER(c_int)],
    "freeNotifsMsgBuf": [c_int, POINTER(Notification), c_int],
    "allocateBatchID": [c_uint64, c_void_p, c_size_t],
    "submitTransfer": [c_int, c_void_p, c_uint64, c_char_p, c_size_t],
    "submitTransferWithNotify": [c_int, c_void_p, c_uint64, c_char_p, c_size_t, Notification],
    "freeBatchID": [c_int, c_void_p, c_uint64],
}
for _name, (_result, *_arguments) in _SIGNATURES.items():
    getattr(lib, _name).restype = _result
    getattr(lib, _name).argtypes = _arguments
