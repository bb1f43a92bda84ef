"""A lock that ends with its holder, also on a file system that has no `flock`, as some Lustre mounts have not."""

import errno
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

LEASE_SECONDS = 20.0
"""Without `flock`, a holder renews its claim, and one that has not done so for this long counts as dead."""

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def acquire(path: Path, seconds: float = -1) -> filelock.BaseFileLock:
    """The lock, held. It raises `filelock.Timeout` after `seconds`; by default it waits for as long as it takes."""
    try:
        lock: filelock.BaseFileLock = filelock.FileLock(path, fallback_to_soft=False, thread_local=False)
        lock.acquire(seconds)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        path.touch()
        lock = filelock.SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS, thread_local=False)
        lock.acquire(seconds if seconds < 0 else seconds + 1.25 * LEASE_SECONDS)
    return lock


def is_held(path: Path) -> bool:
    """Whether a process holds the lock. Asking writes nothing.

    It takes a shared lock for a moment, which is gone long before `acquire` would stop waiting.
    """
    try:
        with path.open("rb") as file:
            if sys.platform == "win32":
                if is_free := filelock.lock_descriptor(file.fileno(), blocking=False):
                    filelock.unlock_descriptor(file.fileno())
                return not is_free
            import fcntl

            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        if error.errno not in (errno.ENOENT, *_NO_FLOCK):
            raise
    try:  # also where this machine has flock, and the holder's has not
        return time.time() - Path(f"{path}.lease").stat().st_mtime < LEASE_SECONDS
    except FileNotFoundError:
        return False


@contextmanager
def holding(path: Path, seconds: float = -1) -> Iterator[None]:
    lock = acquire(path, seconds)
    try:
        yield
    finally:
        lock.release()
