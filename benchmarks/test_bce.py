"""The loss, forward and backward, beside each native form."""

from functools import partial

import pytest
import torch
from torch.nn import functional as native

from benchmarks.graphs import with_graphs
from catfast.nn.functional import binary_cross_entropy_with_logits

SHAPES = {"64": (64, 1), "4 K": (250, 17), "256 K": (3301, 80), "16 M": (16, 1031, 1021)}


def sigmoid_then_bce(logits, target):
    return native.binary_cross_entropy(torch.sigmoid(logits), target)


def forward_and_backward(loss, logits, target, **options):
    def run():
        value = loss(logits, target, **options)
        value.backward()
        grad, logits.grad = logits.grad, None
        return value, grad

    return run


def second_derivative(loss, logits, target):
    (slope,) = torch.autograd.grad(loss(logits, target), logits, create_graph=True)
    return torch.autograd.grad(slope.sum(), logits)[0]


def validate(candidates, logits, target, **options):
    exact = {name: value.double() for name, value in options.items()}
    expected = forward_and_backward(
        native.binary_cross_entropy_with_logits,
        logits.detach().double().requires_grad_(),
        target.double(),
        **exact,
    )()
    tolerance = 1e-4 if logits.dtype == torch.float32 else 2e-2
    for run in candidates.values():
        for found, wanted in zip(run(), expected, strict=True):
            assert (found - wanted).abs().max() <= tolerance * wanted.abs().max()


@pytest.mark.parametrize("size", SHAPES)
@pytest.mark.parametrize("variant", ["float32", "pos_weight", "bfloat16"])
def test_loss(compare, device, variant, size):
    torch.manual_seed(0)
    dtype = torch.bfloat16 if variant == "bfloat16" else torch.float32
    logits = torch.randn(SHAPES[size], device=device, dtype=dtype).requires_grad_()
    target = (torch.rand_like(logits) < 0.3).to(dtype)
    options = {}
    if variant == "pos_weight":
        options["pos_weight"] = torch.rand(logits.shape[-1], device=device) + 1

    torch.compiler.reset()
    forms = {
        "catfast": binary_cross_entropy_with_logits,
        "torch with logits": native.binary_cross_entropy_with_logits,
        "torch compiled": torch.compile(native.binary_cross_entropy_with_logits, dynamic=False),
    }
    if variant == "float32":
        forms["torch sigmoid + BCELoss"] = sigmoid_then_bce
    candidates = {
        name: forward_and_backward(form, logits, target, **options) for name, form in forms.items()
    }
    validate(candidates, logits, target, **options)
    if variant != "float32":
        plain = logits.detach().float().requires_grad_(), target.float()
        candidates["catfast, plain float32"] = forward_and_backward(forms["catfast"], *plain)
    compare(
        f"loss, {variant}, {size} elements",
        with_graphs(candidates, device),
        rounds=7 if size == "16 M" else 15,
        device=device,
        moved_bytes=3 * logits.nbytes,
    )


def test_second_derivative(compare, device):
    torch.manual_seed(0)
    logits = torch.randn(100, 1000, device=device, requires_grad=True)
    target = torch.rand_like(logits)
    forms = {
        "catfast": binary_cross_entropy_with_logits,
        "torch with logits": native.binary_cross_entropy_with_logits,
    }
    candidates = {
        name: partial(second_derivative, form, logits, target) for name, form in forms.items()
    }
    torch.testing.assert_close(*(run() for run in candidates.values()), rtol=1e-3, atol=1e-8)
    compare("loss, second derivative, 100 K elements", candidates, device=device)
