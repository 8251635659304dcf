"""Locks between processes that never outlast their holder."""

import errno
import fcntl
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease

LEASE_SECONDS = 30


def file_lock(path: Path) -> BaseFileLock:
    """Returns a lock that is released when its holder dies. Without `flock`, it is a lease that the holder renews.

    filelock's own substitute there is a marker that only its own host can tell to be stale. Keep the lock between
    tries, since a lease has expired once this object has seen it go unrenewed for `LEASE_SECONDS`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_UN)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            return SoftFileLease(path.with_suffix(".lease"), lease_duration=LEASE_SECONDS)
    return FileLock(path, fallback_to_soft=False)
