"""linear_bce on rows that a GPU splits among its blocks."""

import pytest
import torch

from catfast.nn.functional import linear_bce
from tests.kernels.test_linear_bce import check, problem


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.bfloat16, torch.uint8], ids=str
)
@pytest.mark.parametrize(("rows", "columns"), [(0, 4000), (1, 1025), (300, 3601), (30, 1700)])
def test_layouts_with_gaps_and_odd_addresses(kernel_device, dtype, rows, columns):
    input, *rest = problem(rows, columns, kernel_device, dtype)
    for gap, first in ((8, 0), (8, 3), (5, 1)):
        padded = input.new_zeros(rows, columns // 8 * 8 + 8 + gap)
        check(padded[:, first : first + columns].copy_(input), *rest, reduction="sum")


def test_layouts_whose_neighbours_are_not_finite_or_are_the_row_itself(kernel_device):
    input, *rest = problem(40, 3601, kernel_device)
    check(input.new_full((40, 3607), torch.nan)[:, 3:-3].copy_(input), *rest)
    check(input[0].clone().expand(40, -1), *rest)
    check(input[:2].flatten()[:3640].clone().unfold(0, 3601, 1), *rest)


def test_very_long_rows(kernel_device):
    check(*problem(25, 140_001, kernel_device, torch.uint8))


@pytest.mark.parametrize(
    "options", [{"reduction": "none"}, {"ignore_index": 0}, {"focal_gamma": 2.0}], ids=str
)
def test_options_and_the_inputs_gradient(kernel_device, options):
    input, *rest = problem(270, 3500, kernel_device)
    options = options | {"sample_weight": torch.rand(270, device=kernel_device)}
    with torch.no_grad():
        without_gradients = linear_bce(input, *rest, **options)
    torch.testing.assert_close(without_gradients, linear_bce(input, *rest, **options).detach())
    check(input, *rest, **options)
    check(input.requires_grad_(), *rest, **options)
