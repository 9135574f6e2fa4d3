"""Mapping a function over a stream on all cores, in order and in constant memory."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from itertools import chain, islice
from time import perf_counter

from catfast.errors import CatfastError

_MOST_WORKERS = 16
_FEWEST_FOR_PROCESSES = 500
_PYTHON_SECONDS = 1e-4
"""About how long a photo holds the interpreter's lock, during which other threads wait."""
_MOST_TRIALS, _TRIAL_SECONDS = 32, 0.005
"""The first few photos take up to ten times as long as the rest."""
_TASK_SECONDS = 0.02
_LONGEST_TASK = 256


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    items = iter(items)
    first = list(islice(items, _FEWEST_FOR_PROCESSES))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, _MOST_WORKERS, len(first))
    items = chain(first, items)
    if workers < 2:
        yield from map(function, items)
        return
    threads_would_queue = False
    if len(first) == _FEWEST_FOR_PROCESSES:
        trials: list[float] = []
        for item in islice(items, _MOST_TRIALS):
            results, seconds = _timed_map(function, [item])
            yield from results
            trials.append(seconds)
            if sum(trials[2:]) > _TRIAL_SECONDS:
                break
        threads_would_queue = min(trials) < workers * _PYTHON_SECONDS
    pool = _processes(workers) if threads_would_queue else ThreadPoolExecutor(workers)
    pending: deque[Future[tuple[list[Result], float]]] = deque()
    length = 1
    try:
        while (some := list(islice(items, length))) or pending:
            if some:
                pending.append(pool.submit(_timed_map, function, some))
            if not some or len(pending) > 3 * workers:
                results, seconds = pending.popleft().result()
                # Long enough to hide the hand-over, and short enough to share the work evenly.
                length = min(1 + int(len(results) * _TASK_SECONDS / seconds), _LONGEST_TASK)
                yield from results
    except BrokenExecutor:
        raise CatfastError(
            "A worker died while reading photos, probably for want of memory. Free some, or "
            "remove the largest photos."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _processes(workers: int) -> Executor:
    # Only forked processes start quickly enough to pay, and need nothing of the main module.
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return ThreadPoolExecutor(workers)
    from concurrent.futures import ProcessPoolExecutor

    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _follow_parent)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it, however it ends."""

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _timed_map[Item, Result](
    function: Callable[[Item], Result], items: list[Item]
) -> tuple[list[Result], float]:
    started = perf_counter()
    return list(map(function, items)), perf_counter() - started + 1e-6
