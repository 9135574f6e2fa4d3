"""The gradients' norm, which clipping needs, beside torch's."""

import pytest
import torch

from benchmarks.graphs import with_graphs
from benchmarks.test_adam import MODELS
from catfast.ops.adam import square_sum


@pytest.mark.parametrize("model", ["500 small tensors", "ResNet-18", "100 M in 24 tensors"])
def test_square_sum(compare, device, model):
    torch.manual_seed(0)
    grads = [torch.randn(shape, device=device) for shape in MODELS[model]]
    candidates = {
        "catfast": lambda: square_sum(grads).sqrt(),
        "torch foreach": lambda: torch.nn.utils.get_total_norm(grads, foreach=True),
        "torch dot": lambda: torch.stack([g.view(-1) @ g.view(-1) for g in grads]).sum().sqrt(),
    }
    exact = sum(grad.double().square().sum().item() for grad in grads) ** 0.5
    for norm in candidates.values():
        assert norm().item() == pytest.approx(exact, rel=1e-3)
    compare(
        f"gradient norm, {model}",
        with_graphs(candidates, device),
        device=device,
        moved_bytes=sum(grad.nbytes for grad in grads),
        only_reads=True,
    )
