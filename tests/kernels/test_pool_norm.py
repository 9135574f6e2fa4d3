"""PoolNormReLU, on every backend, against torch's three modules in float64."""

import pytest
import torch
from torch import nn

from catfast.nn import PoolNormReLU
from tests.kernels.helpers import FLOATS, assert_near, exact, with_threads


def channels_last(shape, device, dtype=torch.float32):
    return torch.randn(shape).to(device, dtype, memory_format=torch.channels_last)


def modules(input, **options):
    ours = PoolNormReLU(input.shape[1], **options)
    ours.to(input.device, torch.promote_types(input.dtype, torch.float32))
    for name, value in ours.state_dict().items():
        if value.is_floating_point():
            value.copy_(torch.rand_like(value) + 0.5 if "var" in name else torch.randn_like(value))
    norm = nn.BatchNorm2d(input.shape[1], **options).double()
    norm.load_state_dict(ours.state_dict())
    return ours, nn.Sequential(nn.MaxPool2d(2), norm, nn.ReLU())


def check(input, training=True, ulps=32, **options):
    ours, theirs = (module.train(training) for module in modules(input, **options))
    input = input.detach().requires_grad_()
    wide = exact(input)
    found, wanted = ours(input), theirs(wide)
    assert found.dtype == input.dtype
    assert_near(found, wanted, ulps, floor=1)
    # Right at the ReLU's corner, rounding decides whether a gradient passes.
    upstream = torch.randn_like(found) * (wanted.detach() > 1e-3).to(found.device)
    upstream += (found.detach() == 0) & (wanted.detach() == 0).to(found.device)
    found.backward(upstream)
    wanted.backward(exact(upstream))
    assert_near(input.grad, wide.grad, ulps, floor=wide.grad.abs().max().item())
    for param, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_near(param.grad, twin.grad, ulps, floor=(found.numel() / len(param)) ** 0.5)
    for buffer, twin in zip(ours.buffers(), theirs.buffers(), strict=True):
        torch.testing.assert_close(buffer.cpu().to(twin), twin, rtol=1e-6, atol=1e-6)
    if not training:
        assert torch.equal(torch.no_grad()(ours)(input), found)


SHAPES = [
    (3, 1, 4, 4),
    (2, 3, 7, 9),
    (5, 16, 12, 10),
    (2, 24, 5, 8),
    (3, 300, 6, 3),
    (4, 2056, 2, 5),
    (9, 8, 41, 38),
]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_matches_torch_in_float64(kernel_device, shape, dtype, training):
    check(channels_last(shape, kernel_device, dtype), training)


@pytest.mark.parametrize(
    "options",
    [{}, {"momentum": None}, {"affine": False, "eps": 0.1}, {"track_running_stats": False}],
    ids=str,
)
@pytest.mark.parametrize("training", [True, False])
def test_batch_norms_options(device, options, training):
    check(channels_last((4, 5, 6, 7), device), training, **options)


def test_other_layouts(device):
    base = torch.randn(3, 8, 9, 10, device=device)
    unaligned = (
        torch.randn(base.numel() + 1, device=device)[1:].view(3, 9, 10, 8).permute(0, 3, 1, 2)
    )
    for input in (base, base[:, ::2, 1:], base.transpose(2, 3), unaligned):
        check(input)
    module = PoolNormReLU(8).to(device)
    assert module(base).is_contiguous()
    assert module(unaligned).is_contiguous(memory_format=torch.channels_last)


def test_ties_go_to_the_first_as_in_torch(device):
    check(channels_last((4, 16, 8, 8), device).round())


def test_a_large_mean_does_not_drown_the_variance(kernel_device):
    input = channels_last((8, 4, 32, 32), kernel_device) + 1e4
    module = PoolNormReLU(4, momentum=1.0).to(kernel_device)
    module(input)
    wanted = nn.functional.max_pool2d(input.double(), 2).var((0, 2, 3))
    torch.testing.assert_close(module.running_var.double(), wanted, rtol=1e-5, atol=0)


def test_nan_comes_out(device):
    input = channels_last((1, 4, 2, 2), device)
    input[0, range(4), [0, 0, 1, 1], [0, 1, 0, 1]] = torch.nan
    assert PoolNormReLU(4).to(device).eval()(input).isnan().all()


@pytest.mark.parametrize("training", [True, False])
def test_gradcheck(device, training):
    input = channels_last((2, 2, 3, 5), device, torch.float64).requires_grad_()
    module = modules(input)[0].train(training)

    def run(input, weight, bias):
        return torch.func.functional_call(module, {"weight": weight, "bias": bias}, input)

    variables = input, module.weight, module.bias
    assert torch.autograd.gradcheck(run, variables, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, variables, fast_mode=True)


def test_results_do_not_depend_on_the_threads(kernel_device):
    input = channels_last((8, 16, 30, 30), kernel_device).requires_grad_()

    def run():
        output = PoolNormReLU(16).to(kernel_device)(input)
        return output, *torch.autograd.grad(output, input, output)

    torch.testing.assert_close(with_threads(3, run), with_threads(1, run), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((3, 4, 4), r"\(N, C, H, W\)"),
        ((2, 5, 4, 4), "5 channels"),
        ((2, 3, 1, 4), "2 x 2"),
        ((1, 3, 2, 3), "more than one"),
    ],
)
def test_bad_shapes_are_named_and_change_nothing(shape, message):
    module = PoolNormReLU(3)
    with pytest.raises((ValueError, RuntimeError), match=message):
        module(torch.ones(shape))
    torch.testing.assert_close(module.state_dict(), PoolNormReLU(3).state_dict())


def test_an_empty_batch():
    assert PoolNormReLU(3).eval()(torch.ones(0, 3, 4, 6)).shape == (0, 3, 2, 3)


def test_compiles_to_one_graph(real_device):
    eager, module = PoolNormReLU(4).to(real_device), PoolNormReLU(4).to(real_device)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for size in (6, 9):
        input = channels_last((3, 4, size, size), real_device).requires_grad_()
        grads = [
            torch.autograd.grad(each(input).square().sum(), input) for each in (compiled, eager)
        ]
        torch.testing.assert_close(*grads)
    torch.testing.assert_close(module.state_dict(), eager.state_dict())


@pytest.mark.parametrize("training", [True, False])
def test_opcheck(real_device, training):
    ops = torch.ops.catfast
    input = channels_last((2, 3, 5, 4), real_device)
    weight, bias, mean, variance = (torch.rand(3, device=real_device) for _ in range(4))
    rest = weight, bias, mean, variance, training, 0.1, 1e-5
    torch.library.opcheck(ops.pool_norm_relu.default, (input.clone().requires_grad_(), *rest))
    torch.library.opcheck(ops.pool_norm_forward.default, (input, *rest, False))
    saved = ops.pool_norm_forward(input, *rest, True)
    torch.library.opcheck(ops.pool_norm_backward.default, (*saved, weight, bias, 5, 4, training))
