"""Measurements of time, memory and bandwidth."""

import functools
import itertools
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path

import torch

import catfast

Work = Callable[[], object]

# Long enough to drown the clock's own cost, short enough that peers meet the same conditions.
TURN_SECONDS = 0.02


def seconds_per_call(work: Work, calls: int, device: str) -> float:
    finish = torch.cuda.synchronize if device.startswith("cuda") else lambda: None
    finish()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    finish()
    return (time.perf_counter() - start) / calls


def calls_per_turn(work: Work, device: str) -> int:
    """Warms `work` up, and finds how many calls fill a turn."""
    calls = 1
    work()
    while (seconds := seconds_per_call(work, calls, device)) * calls < TURN_SECONDS / 4:
        calls *= 4
    return max(1, round(TURN_SECONDS / seconds))


def peak_bytes(work: Work, device: str) -> int:
    """The most tensor memory that one call holds, beyond what was held before it."""
    if device.startswith("cuda"):
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in events), initial=0))


@functools.cache
def _streamed_arrays(device: str) -> torch.Tensor:
    return torch.ones(2, 2**27, device=device)


def bandwidth(device: str, only_reads: bool = False) -> float:
    """Bytes read and written a second by the best of torch's streaming operations on 512 MB."""
    first, second = _streamed_arrays(device)
    streams = [(lambda: first.copy_(second), 2)]
    if only_reads:
        streams = [(first.sum, 1), (lambda: first @ second, 2)]
    elif device == "cpu":
        # A CPU reads what it is about to overwrite, so in-place operations count more of its work.
        streams += [(lambda: first.add_(second), 3), (first.neg_, 2)]
    calls = 1 if device == "cpu" else 10
    return max(
        arrays * first.nbytes / seconds_per_call(stream, calls, device)
        for stream, arrays in streams
    )


def machine() -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "cpu": name[1] if name else platform.machine(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "cpu_isa": catfast.build_info()["cpu_isa"],
        "torch": torch.__version__,
        "torch_isa": torch.backends.cpu.get_cpu_capability(),
        "python": platform.python_version(),
    }
