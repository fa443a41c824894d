"""Tests of the wheel, once it is installed. `.ci/run wheel` runs them."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

import haul

POOL = 4 << 20


@pytest.fixture(params=["shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def target(transport):
    with haul.Engine(transports=transport, pin=False) as engine:
        yield engine


@pytest.fixture
def engine(transport):
    with haul.Engine(transports=transport, pin=False) as engine:
        yield engine


@pytest.fixture
def pool(target):
    memory = bytearray(POOL)
    target.expose("pool", memory, haul.Rights.READ | haul.Rights.WRITE | haul.Rights.ATOMIC)
    return memory


@pytest.fixture
def peer(engine, target, pool):
    return engine.connect(target.listen())


@pytest.fixture
def ticket(peer):
    return peer.lookup("pool")


class Child:
    """Runs a script that prints one line when it is ready, and then evaluates lines of input."""

    def __init__(self, script):
        loop = "\nimport sys\nfor line in sys.stdin: print(eval(line), flush=True)"
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-c", textwrap.dedent(script) + loop],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
        )
        self.words = self.process.stdout.readline().split()

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return eval(self.process.stdout.readline())

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        with self.process:
            pass


@pytest.fixture
def spawn():
    children = []

    def start(script):
        children.append(Child(script))
        return children[-1]

    yield start
    for child in children:
        child.kill()


@pytest.fixture
def interrupt():
    """Raises KeyboardInterrupt in the test, a moment after it is called."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda: signal.setitimer(signal.ITIMER_REAL, 0.2)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)
