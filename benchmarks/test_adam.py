"""An Adam step beside each native form, and DeepSpeed's where it is installed."""

import importlib.util
import itertools
import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import catfast.optim
from benchmarks.graphs import with_graphs


def normalised(*weights):
    """Convolution weights, each with the two vectors of its batch norm."""
    return [shape for weight in weights for shape in (weight, weight[:1], weight[:1])]


def resnet(depths, bottleneck):
    weights, channels = [(64, 3, 7, 7)], 64
    for width, depth in zip((64, 128, 256, 512), depths, strict=True):
        for _ in range(depth):
            out = 4 * width if bottleneck else width
            if bottleneck:
                weights += [(width, channels, 1, 1), (width, width, 3, 3), (out, width, 1, 1)]
            else:
                weights += [(width, channels, 3, 3), (width, width, 3, 3)]
            if channels != out:
                weights.append((out, channels, 1, 1))
            channels = out
    return [*normalised(*weights), (1000, channels), (1000,)]


def mobilenet_v2():
    widths = [16] + [24] * 2 + [32] * 3 + [64] * 4 + [96] * 3 + [160] * 3 + [320]
    weights = [(32, 3, 3, 3), (32, 1, 3, 3), (16, 32, 1, 1), (1280, 320, 1, 1)]
    for channels, out in itertools.pairwise(widths):
        wide = 6 * channels
        weights += [(wide, channels, 1, 1), (wide, 1, 3, 3), (out, wide, 1, 1)]
    return [*normalised(*weights), (1000, 1280), (1000,)]


SMALL_CNN = [(16, 3, 3, 3), (32, 16, 3, 3), (64, 32, 3, 3), (128, 4096), (1, 128)]
MODELS = {
    "12 K in 2 tensors": [(1, 12288), (1,)],
    "0.5 M in 10 tensors": [shape for weight in SMALL_CNN for shape in (weight, weight[:1])],
    "500 small tensors": [(200 + index % 113,) for index in range(500)],
    "MobileNetV2": mobilenet_v2(),
    "ResNet-18": resnet((2, 2, 2, 2), bottleneck=False),
    "ResNet-50": resnet((3, 4, 6, 3), bottleneck=True),
    "50 M in 12 tensors": [(2053, 2039)] * 12,
    "100 M in 24 tensors": [(2053, 2039)] * 24,
}
CASES = [(model, None) for model in MODELS if not model.startswith("ResNet")]
CASES += [("ResNet-18", 1.0), ("ResNet-50", 1.0)]


def compiled_adam(params):
    torch.compiler.reset()
    optimizer = torch.optim.Adam(params, foreach=True, capturable=True)
    return SimpleNamespace(step=torch.compile(lambda: optimizer.step()))


def peers(device, tensors):
    on_gpu = device == "cuda"
    forms = {
        "torch default": torch.optim.Adam,
        "torch foreach": lambda params: torch.optim.Adam(params, foreach=True),
        "torch fused": lambda params: torch.optim.Adam(params, fused=True, capturable=on_gpu),
    }
    if on_gpu and tensors <= 200:  # more take minutes to compile
        forms["torch compiled"] = compiled_adam
    if device == "cpu" and importlib.util.find_spec("deepspeed"):
        # The import sets a variable that would make each of torch's steps look for a GPU.
        with mock.patch.dict(os.environ):
            from deepspeed.ops.adam import DeepSpeedCPUAdam

        forms["DeepSpeedCPUAdam"] = lambda params: DeepSpeedCPUAdam(params, adamw_mode=False)
    return forms


def clipped(optimizer, params, limit):
    def step():
        torch.nn.utils.clip_grad_norm_(params, limit, foreach=True)
        optimizer.step()

    return step


@pytest.mark.parametrize(("model", "limit"), CASES)
def test_adam(compare, device, model, limit):
    if device == "cpu" and model in ("ResNet-50", "100 M in 24 tensors"):
        pytest.skip("a size for GPUs")
    torch.manual_seed(0)
    grads = [torch.randn(shape, device=device) for shape in MODELS[model]]
    forms = {"catfast": lambda params: catfast.optim.Adam(params, max_grad_norm=limit)}
    candidates, moved = {}, {}
    for name, form in (forms | peers(device, len(grads))).items():
        params = [torch.zeros_like(grad, requires_grad=True) for grad in grads]
        for param, grad in zip(params, grads, strict=True):
            param.grad = grad.clone()
        optimizer = form(params)
        clips_itself = name == "catfast" or limit is None
        candidates[name] = optimizer.step if clips_itself else clipped(optimizer, params, limit)
        candidates[name]()
        moved[name] = params
    for params in moved.values():
        torch.testing.assert_close(params, moved["torch default"], rtol=1e-3, atol=1e-7)

    count = sum(grad.numel() for grad in grads)
    compare(
        f"Adam{' with clipping' if limit else ''}, {model}",
        with_graphs(candidates, device, eager_only=("torch default", "torch foreach")),
        rounds=15 if count < 2e7 else 9,
        device=device,
        moved_bytes=count * (32 if limit else 28),
    )
