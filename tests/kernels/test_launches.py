"""How the CUDA launchers divide their work, seen through the emulator."""

import pytest
import torch

from catfast.nn.functional import binary_cross_entropy_with_logits as bce
from catfast.optim import Adam
from tests.kernels import test_bce, test_linear_bce, test_pool_norm

pytestmark = pytest.mark.emulated


def launches(emulator, work):
    before = emulator.launch_count()
    work()
    return emulator.launch_count() - before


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


def test_a_ready_gradient_is_left_alone_for_an_upstream_gradient_of_one(emulator):
    grad, zeros = torch.full((9,), 7.0), torch.zeros(9)
    for upstream, expected in ((1.0, 7.0), (4.0, 2.0)):
        torch.ops.catfast.bce_amend_grad(
            grad, torch.tensor(upstream), zeros, zeros, None, None, 2, []
        )
        assert grad.tolist() == [expected] * 9


def test_grids_as_large_as_a_real_gpus(emulator):
    emulator.set_processors(132)
    test_bce.check(torch.randn(300_001), torch.rand(300_001))
    test_linear_bce.check(*test_linear_bce.problem(10_000, 8, "cpu"))
    test_pool_norm.check(test_pool_norm.channels_last((4, 64, 26, 26), "cpu"))
