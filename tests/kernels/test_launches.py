"""How the CUDA launchers divide their work, seen through the emulator."""

import ctypes

import pytest
import torch

from catfast.nn.functional import binary_cross_entropy_with_logits as bce
from catfast.nn.functional import linear_bce
from catfast.optim import Adam
from tests.kernels import test_bce, test_linear_bce, test_pool_norm

pytestmark = pytest.mark.emulated

H100 = 132  # processors


class Traffic(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("blocks", "reads", "bytes", "sectors")]


def traffic(emulator, work, watched=None):
    """Each launch's blocks, and its read-only reads of one tensor or else of all memory."""
    begin = 0 if watched is None else watched.data_ptr()
    end = 2**63 if watched is None else begin + watched.nbytes
    emulator.launch_traffic.restype = Traffic
    emulator.watch.argtypes = [ctypes.c_size_t] * 2
    before = emulator.launch_count()
    emulator.watch(begin, end)
    try:
        work()
    finally:
        emulator.watch(0, 0)
    return [emulator.launch_traffic(index) for index in range(before, emulator.launch_count())]


def launches(emulator, work):
    return len(traffic(emulator, work, torch.empty(0)))


@pytest.mark.parametrize(
    ("size", "reduction", "forward"), [(4096, "mean", 1), (50_000, "mean", 2), (50_000, "none", 1)]
)
def test_the_loss_takes_one_launch_each_way_and_one_more_for_a_large_sum(
    emulator, size, reduction, forward
):
    input, target = torch.randn(size, requires_grad=True), torch.rand(size)
    assert launches(emulator, lambda: bce(input, target, reduction=reduction)) == forward
    assert launches(emulator, (2 * bce(input, target, reduction=reduction).sum()).backward) == 1


@pytest.mark.parametrize(
    ("tensors", "limit", "expected"), [(2, None, 2), (500, None, 4), (161, 1.0, 4)]
)
def test_adam_takes_a_few_launches(emulator, tensors, limit, expected):
    params = [torch.zeros(5) for _ in range(tensors)]
    for param in params:
        param.grad = torch.ones(5)
    assert launches(emulator, Adam(params, max_grad_norm=limit).step) == expected


@pytest.mark.parametrize(
    ("rows", "columns", "blocks"), [(64, 12288, H100), (209, 12288, H100), (32, 3072, 48)]
)
def test_a_few_wide_rows_are_split_among_many_blocks(emulator, rows, columns, blocks):
    emulator.set_processors(H100)
    arguments = test_linear_bce.problem(rows, columns, "cpu", torch.uint8)
    dots, _, gradient = traffic(emulator, lambda: test_linear_bce.check(*arguments), arguments[0])
    for launch in (dots, gradient):
        assert launch.blocks >= blocks
        assert launch.bytes == rows * columns == 32 * launch.sectors


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8], ids=str)
@pytest.mark.parametrize("skipped", [0, 1])
def test_rows_of_odd_width_are_read_once_and_in_packs(emulator, dtype, skipped):
    input, weight, bias, target = test_linear_bce.problem(1000, 57, "cpu", dtype)
    input, target = input[skipped:], target[skipped:]
    found = traffic(emulator, lambda: test_linear_bce.check(input, weight, bias, target), input)
    assert sum(launch.bytes for launch in found) == input.nbytes
    assert found[0].bytes / found[0].reads > 15


def test_wide_rows_of_odd_width_are_read_in_packs(emulator):
    arguments = test_linear_bce.problem(9, 5001, "cpu")
    found = traffic(emulator, lambda: test_linear_bce.check(*arguments), arguments[0])
    assert [round(launch.bytes / launch.reads) for launch in found if launch.reads] == [16, 16]


def test_many_wide_rows_are_not_cut_into_a_long_and_a_short_part(emulator):
    emulator.set_processors(3)
    arguments = test_linear_bce.problem(24, 5001, "cpu")
    assert traffic(emulator, lambda: linear_bce(*arguments))[0].blocks == 24 / 8  # warps


def test_short_rows_are_spread_over_the_processors(emulator):
    emulator.set_processors(H100)
    arguments = test_linear_bce.problem(5000, 57, "cpu")
    assert traffic(emulator, lambda: test_linear_bce.check(*arguments))[0].blocks == H100


@pytest.mark.parametrize("columns", [16, 512])
def test_the_blocks_gradients_are_added_with_coalesced_reads(emulator, columns):
    emulator.set_processors(12)
    arguments = test_linear_bce.problem(200, columns, "cpu")
    tiles, _, finish = traffic(emulator, lambda: linear_bce(*arguments))
    assert 32 * finish.sectors == finish.bytes == tiles.blocks * columns * 4


@pytest.mark.parametrize("target_dtype", [torch.float32, torch.bool], ids=str)
def test_weights_of_odd_length_leave_the_logits_in_packs(emulator, target_dtype):
    input, target = torch.randn(1000, 7), torch.rand(1000, 7).round().to(target_dtype)
    found = traffic(emulator, lambda: bce(input, target, pos_weight=torch.rand(7)), input)[0]
    assert found.bytes == 16 * found.reads >= input.nbytes


def test_grids_as_large_as_a_real_gpus(emulator):
    emulator.set_processors(H100)
    test_bce.check(torch.randn(300_001), torch.rand(300_001))
    test_linear_bce.check(*test_linear_bce.problem(10_000, 8, "cpu"))
    test_pool_norm.check(test_pool_norm.channels_last((4, 64, 26, 26), "cpu"))
