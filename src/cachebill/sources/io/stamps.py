"""Tell whether a file has changed without reading it. `status` uses this, so it imports next to nothing."""

import os

_DATABASES = (".db", ".sqlite")


def stamp_of(path: str, status: os.stat_result) -> str:
    """A database's newest rows are in its write-ahead log."""
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    try:
        return f"{stamp} {stamp_of('', os.stat(f'{path}-wal'))}" if path.endswith(_DATABASES) else stamp  # noqa: PTH116
    except FileNotFoundError:
        return stamp
