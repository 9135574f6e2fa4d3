"""Options and markers that the tests and the benchmarks share."""

import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run the benchmarks")
    parser.addoption("--long", action="store_true", help="add the benchmarks that take minutes")
    parser.addoption("--huge", action="store_true", help="add the tests that need 18 GB")


def pytest_runtest_setup(item):
    for name in ("huge", "long"):
        if item.get_closest_marker(name) and not item.config.getoption(name):
            pytest.skip(f"runs with --{name}")
    if item.get_closest_marker("cuda"):
        from catfast.ops.cuda import cuda_problem

        if problem := cuda_problem():
            if os.environ.get("CATFAST_REQUIRE_CUDA") == "1":
                pytest.fail(f"CATFAST_REQUIRE_CUDA=1 is set, but {problem}", pytrace=False)
            pytest.skip(problem)
