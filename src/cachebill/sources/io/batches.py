"""Cut the files to read into batches, which are the jobs that processes share."""

import os
from collections.abc import Callable
from typing import TypeVar

from cachebill.sources.io import workers
from cachebill.sources.io.limits import MIB

T = TypeVar("T")
Progress = Callable[[int, int], None]  # is told the bytes read so far, and the bytes in all

_BATCH_BYTES = 4 * MIB
_BYTES_PER_HELPER = 16 * MIB
_HUGE_BYTES = 64 * MIB


def read_in_batches(
    files: dict[str, int],
    read: Callable[[list[str], Callable[[int], None], bool], T | None],
    shape: type[T],
    progress: Progress | None,
    may_share: bool,
    read_huge: Callable[[str, int, Callable[[int], None]], list[T]],
) -> list[T]:
    """The result of `read(files, on_read, is_shared)` for each batch, in the order of the files.

    A shared batch may be read in another process. If that returns None, it is read again in this one.
    A file that would leave other cores idle goes to `read_huge(path, size, on_read)`, which may decline it.
    """
    total, done, process = sum(files.values()), 0, os.getpid()
    spare = workers.spare_processes() if may_share else 0
    huge = {path for path, size in files.items() if size > max(_HUGE_BYTES, total // (spare + 1))}
    batch_bytes = max(_BATCH_BYTES, total // (workers.MOST_JOBS - 1 - 2 * len(huge)) + 1)
    batches: list[list[str]] = []
    sizes: list[int] = []
    for path, size in files.items():
        if not sizes or sizes[-1] >= batch_bytes or huge & {path, batches[-1][0]}:
            batches.append([])
            sizes.append(0)
        batches[-1].append(path)
        sizes[-1] += size
    jobs = [job for job, batch in enumerate(batches) if batch[0] not in huge]
    order = sorted(jobs, key=sizes.__getitem__, reverse=True)

    def on_read(size: int) -> None:
        nonlocal done
        done += size
        if progress and os.getpid() == process:
            progress(done, total)

    def work(job: int) -> T | None:
        nonlocal done
        done = sum(sizes[earlier] for earlier in order[: order.index(job)])
        return read(batches[job], on_read, True)

    helpers = min(spare, sum(sizes[job] for job in jobs) // _BYTES_PER_HELPER, len(jobs) - 1)
    shared = workers.share(work, order, shape | None, helpers) if helpers > 0 else {}  # type: ignore[arg-type]
    done = sum(sizes[job] for job, result in shared.items() if result)
    results = []
    for job, batch in enumerate(batches):
        if batch[0] in huge and (pieces := read_huge(batch[0], sizes[job], on_read)):
            results += pieces
        elif result := shared.get(job) or read(batch, on_read, False):
            results.append(result)
    return results
