"""The wheel as a whole."""

import ctypes.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import haul

EXAMPLES = Path(__file__).with_name("examples")


def run(script, **variables):
    command = [sys.executable, EXAMPLES / script]
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=120)


@pytest.mark.parametrize("allocator", ["c", "tcmalloc_minimal", "jemalloc", "asan"])
def test_it_loads_beside_any_allocator(allocator):
    library = ctypes.util.find_library(allocator)
    assert library
    assert run("first.py", LD_PRELOAD=library, ASAN_OPTIONS="detect_leaks=0") == "hello, world\n"


def test_kv_cache_example():
    assert "1000 blocks" in run("kv_cache.py")


def test_it_uses_its_own_libraries():
    libraries = set(re.findall(r"/\S*lib(?:haul|jemalloc)\S*", Path("/proc/self/maps").read_text()))
    assert {Path(library).parent for library in libraries} == {Path(haul.__file__).parent}
