"""The cases in which catfast is known to be no faster than torch."""

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as native

from benchmarks.test_bce import second_derivative
from catfast.nn.functional import binary_cross_entropy_with_logits, linear_bce
from catfast.optim import Adam


def per_row(loss, logits, target):
    return torch.func.vmap(torch.func.grad(loss))(logits.detach(), target)


def unreduced(loss, logits, target):
    return torch.autograd.grad(loss(logits, target, reduction="none"), logits, target)[0]


LOSS_CASES = {
    "loss, second derivative, 8 elements": (second_derivative, (8,)),
    "loss, vmap of grad, 100 K elements": (per_row, (100, 1000)),
    "loss, unreduced, 8 elements": (unreduced, (8,)),
}


@pytest.mark.parametrize("case", LOSS_CASES)
def test_loss(compare, case):
    use, shape = LOSS_CASES[case]
    torch.manual_seed(0)
    logits, target = torch.randn(shape, requires_grad=True), torch.rand(shape)
    candidates = {
        "catfast": lambda: use(binary_cross_entropy_with_logits, logits, target),
        "torch": lambda: use(native, logits, target),
    }
    torch.testing.assert_close(*(run() for run in candidates.values()), rtol=1e-3, atol=1e-8)
    compare(case, candidates, rounds=7)


def test_unreduced_loss_of_a_tiny_layer(compare):
    input, target, layer = torch.randn(4, 8), torch.rand(4, 3), torch.nn.Linear(8, 3)

    def gradients(losses):
        return torch.autograd.grad(losses, (layer.weight, layer.bias), target)

    candidates = {
        "catfast": lambda: gradients(
            linear_bce(input, layer.weight, layer.bias, target, reduction="none")
        ),
        "torch": lambda: gradients(native(layer(input), target, reduction="none")),
    }
    torch.testing.assert_close(*(run() for run in candidates.values()))
    compare("layer and loss, unreduced, 4 x 8, 3 labels", candidates, rounds=7)


def test_float16_adam(compare):
    params = [torch.zeros(1_000_003, dtype=torch.float16) for _ in range(2)]
    for param in params:
        param.grad = torch.ones_like(param)
    candidates = {
        "catfast": Adam(params[:1]).step,
        "torch fused": torch.optim.Adam(params[1:], fused=True).step,
    }
    for step in candidates.values():
        step()
    torch.testing.assert_close(*params)
    compare("Adam, float16, 1 M parameters", candidates, rounds=7)
