"""A layer with many labels and its loss, forward and backward, beside torch's two steps."""

import pytest
import torch
from torch.nn import functional as native

from benchmarks.graphs import with_graphs
from catfast.nn.functional import linear_bce

# Rows, features, labels, and whether under bfloat16 autocast.
CASES = {
    "1,500 x 96, 41,000 labels": (1500, 96, 41_000, False),
    "512 x 768, 30,000 labels": (512, 768, 30_000, False),
    "512 x 768, 30,000 labels, autocast": (512, 768, 30_000, True),
    "8 x 768, 30,000 labels": (8, 768, 30_000, False),
    "2,048 x 768, 2,048 labels": (2048, 768, 2048, False),
    "1,000,000 x 20, 5 labels": (1_000_000, 20, 5, False),
    "32 x 64, 10 labels": (32, 64, 10, False),
}


def two_steps(input, weight, bias, target):
    return native.binary_cross_entropy_with_logits(native.linear(input, weight, bias), target)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("case", CASES)
def test_many_labels(compare, device, case):
    torch.manual_seed(0)
    rows, features, labels, autocast = CASES[case]
    input = torch.randn(rows, features, device=device, requires_grad=True)
    layer = torch.nn.Linear(features, labels, device=device)
    variables = input, layer.weight, layer.bias
    positives = torch.randint(labels, (rows, 3), device=device)
    dense = torch.zeros(rows, labels, device=device).scatter_(1, positives, 1)

    def forward_and_backward(loss, target):
        def run():
            with torch.autocast(device, torch.bfloat16, enabled=autocast):
                value = loss(*variables, target)
            return value.detach(), *torch.autograd.grad(value, variables)

        return run

    torch.compiler.reset()
    candidates = {
        "catfast": forward_and_backward(linear_bce, dense),
        "torch": forward_and_backward(two_steps, dense),
        "torch compiled": forward_and_backward(torch.compile(two_steps, dynamic=False), dense),
        "catfast, sparse targets": forward_and_backward(linear_bce, dense.to_sparse_csr()),
    }
    expected = candidates["torch"]()
    for run in candidates.values():
        for found, wanted in zip(run(), expected, strict=True):
            assert (found - wanted).abs().max() <= (3e-2 if autocast else 1e-3) * wanted.abs().max()
    compare(
        f"layer and loss, {case}",
        with_graphs(candidates, device),
        rounds=5,
        device=device,
        moved_bytes=dense.nbytes + 2 * (input.nbytes + layer.weight.nbytes),
    )
