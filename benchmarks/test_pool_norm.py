"""PoolNormReLU, forward and backward, beside torch's three modules on channels-last input."""

import pytest
import torch
from torch import nn

from benchmarks.graphs import with_graphs
from catfast.nn import PoolNormReLU


@pytest.mark.parametrize(
    "shape", [(32, 16, 64, 64), (32, 128, 8, 8), (7, 27, 75, 53), (2, 3, 9, 9)], ids=str
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pool_norm(compare, device, dtype, shape):
    torch.manual_seed(0)
    channels = shape[1]
    input = torch.randn(shape, device=device, dtype=getattr(torch, dtype))
    input = input.contiguous(memory_format=torch.channels_last).requires_grad_()
    upstream = torch.randn_like(nn.functional.max_pool2d(input.detach(), 2))

    def forward_and_backward(module):
        variables = [input, *module.to(device).parameters()]
        return lambda: torch.autograd.grad(module(input), variables, upstream)[0]

    native = nn.Sequential(nn.MaxPool2d(2), nn.BatchNorm2d(channels), nn.ReLU(inplace=True))
    candidates = {
        "catfast": forward_and_backward(PoolNormReLU(channels)),
        "torch": forward_and_backward(native),
    }
    found, wanted = (run().float() for run in candidates.values())
    assert (found - wanted).norm() <= (1e-2 if dtype == "float32" else 5e-2) * wanted.norm()
    if device == "cuda":
        torch.compiler.reset()
        candidates["torch compiled"] = forward_and_backward(torch.compile(native, dynamic=False))
    work = f"PoolNormReLU, {dtype}, {' x '.join(map(str, shape))}"
    compare(work, with_graphs(candidates, device), device=device)
