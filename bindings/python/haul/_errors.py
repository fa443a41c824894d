"""Exceptions."""

import enum
import errno


class Outcome(enum.Enum):
    """Whether an op took effect at the peer."""

    UNKNOWN = 0
    APPLIED = 1
    NOT_APPLIED = 2


class Error(OSError):
    """A call or an op has failed. `status` is the negative `errno`, as in haul_reap(3)."""

    def __init__(self, status: int, outcome: Outcome, reason: str) -> None:
        super().__init__(-status, reason)
        self.status = status
        self.outcome = outcome
        self.reason = reason

    def __reduce__(self) -> tuple[type["Error"], tuple[int, Outcome, str]]:
        return type(self), (self.status, self.outcome, self.reason)


class Timeout(Error, TimeoutError):
    """A deadline has passed."""


def make_error(status: int, outcome: int, reason: str) -> Error:
    return (Timeout if status == -errno.ETIMEDOUT else Error)(status, Outcome(outcome), reason)
