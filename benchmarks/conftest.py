"""The `compare` fixture: catfast and its peers timed turn and turn about."""

import json
import statistics
import time
from pathlib import Path

import pytest

from benchmarks import measure
from benchmarks.records import Comparison, Timing, summary_lines
from tests.conftest import public_data  # noqa: F401

RESULTS = Path(".benchmarks/catfast.json")
comparisons: list[Comparison] = []


def pytest_collection_modifyitems(config, items):
    if config.getoption("benchmark") and not config.pluginmanager.hasplugin("benchmark"):
        raise pytest.UsageError('--benchmark needs pytest-benchmark: pip install ".[test]"')
    if not config.getoption("benchmark"):
        for item in items:
            if Path(__file__).parent in item.path.parents:
                item.add_marker(pytest.mark.skip(reason="benchmarks run with --benchmark"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def compare(benchmark, request):
    """Call it once in a test. The first candidate is catfast's, and the others are its peers.

    `moved_bytes`, the least that the work must read and write, adds peak memory and the share of
    the device's bandwidth, or with `only_reads` of its bandwidth for reading.
    With `warm_up=False` each turn is a single call, and none comes before.
    `rest` is a pause before each turn, for libraries whose idle threads spin for a while.
    """

    def run(
        work,
        candidates,
        *,
        rounds=15,
        device="cpu",
        moved_bytes=None,
        only_reads=False,
        warm_up=True,
        rest=0.0,
    ):
        calls = {
            name: measure.calls_per_turn(call, device) if warm_up else 1
            for name, call in candidates.items()
        }
        samples = {name: [] for name in candidates}
        ours, *peers = candidates

        def take_turn(*names):
            for name in names:
                time.sleep(rest)
                samples[name].append(
                    measure.seconds_per_call(candidates[name], calls[name], device)
                )

        # Bandwidth takes its turn too, since a shared machine's changes by the minute. For less
        # data than the caches hold, it is no limit.
        bandwidths = []

        def others():
            if moved_bytes and moved_bytes > 10**8:
                bandwidths.append(measure.bandwidth(device, only_reads))
            take_turn(*peers)

        benchmark.pedantic(lambda: take_turn(ours), setup=others, rounds=rounds)
        benchmark.stats.stats.data[:] = samples[ours]  # its table then shows a call, not a turn

        timings = [
            Timing(
                name,
                statistics.median(seconds),
                min(seconds),
                max(seconds),
                measure.peak_bytes(candidates[name], device) if moved_bytes else None,
            )
            for name, seconds in samples.items()
        ]
        share = None
        if bandwidths:
            share = moved_bytes / timings[0].median / statistics.median(bandwidths)
        comparison = Comparison(request.node.path.stem, work, device, rounds, timings, share)
        benchmark.extra_info.update(comparison.to_dict())
        comparisons.append(comparison)
        return comparison

    return run


def pytest_terminal_summary(terminalreporter):
    if not comparisons:
        return
    terminalreporter.section("catfast against its peers (medians)")
    for comparison in comparisons:
        for line in summary_lines(comparison):
            terminalreporter.line(line)
    results = {"machine": measure.machine(), "comparisons": [c.to_dict() for c in comparisons]}
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    terminalreporter.line(f"saved to {RESULTS}")
