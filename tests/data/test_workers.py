import itertools
import os
import sys

import pytest

from catfast.data.pictures.workers import parallel_map
from catfast.errors import CatfastError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize("count", [0, 1, 7, 499, 500, 5000])
def test_results_keep_their_order(count):
    assert list(parallel_map(str, range(count))) == [str(item) for item in range(count)]


def test_it_reads_only_a_little_ahead():
    items = itertools.count()
    assert list(itertools.islice(parallel_map(abs, items), 1000)) == list(range(1000))
    assert next(items) < 20_000


def die_in_a_worker(parent):
    if os.getpid() != parent:
        os._exit(1)


@pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="uses threads here"
)
def test_a_dead_worker_is_an_error_and_not_a_hang():
    with pytest.raises(CatfastError, match="worker died"):
        list(parallel_map(die_in_a_worker, [os.getpid()] * 1000))
