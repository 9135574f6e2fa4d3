"""A full-batch step of logistic regression, beside torch's with-logits loss and fused Adam."""

import pytest
import torch
from torch.nn import functional as native

from benchmarks.documents import documents
from benchmarks.graphs import with_graphs
from catfast.nn.functional import linear_bce
from catfast.optim import Adam

# The first has the shape of the cat vs non-cat training set. torch gets a float32 copy of bytes.
CASES = {
    "209 x 12,288 uint8": (209, 12288, torch.uint8),
    "209 x 12,288 float32": (209, 12288, torch.float32),
    "64 x 12,288 uint8": (64, 12288, torch.uint8),
    "32 x 3,072 uint8": (32, 3072, torch.uint8),
    "5,000 x 57 float32": (5000, 57, torch.float32),
    "1,000,000 x 6 float32": (1_000_000, 6, torch.float32),
    "500,000 x 100 float32": (500_000, 100, torch.float32),
    "20,000 x 2,000 float32": (20_000, 2000, torch.float32),
}


@pytest.mark.parametrize("case", CASES)
def test_logistic_step(compare, device, case):
    torch.manual_seed(0)
    rows, columns, dtype = CASES[case]
    pixels = torch.randint(256, (rows, columns), dtype=torch.uint8, device=device)
    floats = pixels / 255
    input, scale = (pixels, 1 / 255) if dtype == torch.uint8 else (floats, 1.0)
    target = (torch.rand(rows, device=device) < 0.4).float()

    def stepper(make_optimizer, loss):
        weight = torch.zeros(1, columns, device=device, requires_grad=True)
        bias = torch.zeros(1, device=device, requires_grad=True)
        optimizer = make_optimizer([weight, bias])

        def step():
            optimizer.zero_grad()
            loss(weight, bias).backward()
            optimizer.step()
            return weight.grad

        return step

    def torch_adam(params):
        return torch.optim.Adam(params, 1e-5, fused=True, capturable=device == "cuda")

    def torch_loss(weight, bias):
        logits = native.linear(floats, weight, bias).view(-1)
        return native.binary_cross_entropy_with_logits(logits, target)

    candidates = {
        "catfast": stepper(
            lambda params: Adam(params, 1e-5),
            lambda weight, bias: linear_bce(input, weight, bias, target, input_scale=scale),
        ),
        "torch": stepper(torch_adam, torch_loss),
    }
    if device == "cuda":
        torch.compiler.reset()
        candidates["torch compiled"] = stepper(torch_adam, torch.compile(torch_loss, dynamic=False))
    for _ in range(2):
        ours, *theirs = (step() for step in candidates.values())
        torch.testing.assert_close([ours] * len(theirs), theirs, rtol=1e-3, atol=1e-5)
    compare(f"logistic step, {case}", with_graphs(candidates, device), device=device)


# Rows, columns, and words in a row.
SPARSE_CASES = {
    "256 x 45,000": (256, 45_000, 50),
    "5,000 x 9,000": (5000, 9000, 16),
    "5,000 x 60,000": (5000, 60_000, 300),
    "100,000 x 45,000": (100_000, 45_000, 50),
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("case", SPARSE_CASES)
def test_sparse_loss_and_gradient(compare, device, case):
    """torch's autograd is slow for a CSR matrix, so it also gets a transpose made beforehand."""
    torch.manual_seed(0)
    matrix, labels = documents(*SPARSE_CASES[case])
    input, transpose = (
        torch.sparse_csr_tensor(
            each.indptr, each.indices, each.data.astype("f"), each.shape, device=device
        )
        for each in (matrix, matrix.T.tocsr())
    )
    target = torch.tensor(labels, dtype=torch.float32, device=device)
    weight = torch.randn(1, input.shape[1], device=device, requires_grad=True)

    def by_autograd():
        loss = native.binary_cross_entropy_with_logits((input @ weight.T)[:, 0], target)
        return loss, torch.autograd.grad(loss, weight)[0]

    @torch.no_grad()
    def by_hand():
        logits = input @ weight[0]
        loss = native.binary_cross_entropy_with_logits(logits, target)
        return loss, (transpose @ logits.sigmoid_().sub_(target).div_(len(target)))[None]

    def fused():
        loss = linear_bce(input, weight, None, target)
        return loss, torch.autograd.grad(loss, weight)[0]

    torch.testing.assert_close([by_autograd(), by_hand()], [fused()] * 2)
    candidates = {"catfast": fused, "torch": by_autograd, "torch, by hand": by_hand}
    compare(f"loss and gradient, CSR {case}", candidates, device=device, rounds=7)
