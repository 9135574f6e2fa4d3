"""An Adam step with 8-bit moments beside torch's float32 one, and other libraries' 8-bit ones."""

import importlib
import importlib.util

import pytest
import torch

import catfast.optim
from benchmarks.graphs import with_graphs
from benchmarks.test_adam import MODELS

LIBRARIES = ("bitsandbytes", "torchao")


@pytest.mark.parametrize("model", ["0.5 M in 10 tensors", "50 M in 12 tensors"])
def test_adam_8bit(compare, device, model, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # bitsandbytes would download a kernel
    forms = {
        "catfast": lambda params: catfast.optim.Adam(params, state_bits=8),
        "torch fused": lambda params: torch.optim.Adam(
            params, fused=True, capturable=device == "cuda"
        ),
    }
    for name in filter(importlib.util.find_spec, LIBRARIES):
        forms[name] = importlib.import_module(f"{name}.optim").Adam8bit
    torch.manual_seed(0)
    # torchao keeps 32 bits for a tensor that does not fill its blocks.
    shapes = [(2048, 2048) if shape == (2053, 2039) else shape for shape in MODELS[model]]
    grads = [torch.randn(shape, device=device) for shape in shapes]
    candidates, moved = {}, {}
    for name, form in forms.items():
        moved[name] = [torch.zeros_like(grad, requires_grad=True) for grad in grads]
        for param, grad in zip(moved[name], grads, strict=True):
            param.grad = grad.clone()
        candidates[name] = form(moved[name]).step
        candidates[name]()
    for params in moved.values():
        torch.testing.assert_close(params, moved["torch fused"], rtol=1e-3, atol=1e-7)
    compare(
        f"Adam with 8-bit moments, {model}",
        with_graphs(candidates, device, eager_only=LIBRARIES),
        rounds=9,
        device=device,
        moved_bytes=16 * sum(grad.numel() for grad in grads),
    )
