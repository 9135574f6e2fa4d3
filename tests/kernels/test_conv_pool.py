"""ConvPool2d against torch's two layers in float64."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from benchmarks.measure import peak_bytes
from catfast.nn import ConvPool2d
from catfast.ops.conv_pool import conv_pool
from tests.kernels.helpers import exact, scattered, with_threads

ops = torch.ops.catfast


def two_layers(input, weight, bias):
    return functional.max_pool2d(functional.conv2d(input, weight, bias, padding=1), 2)


def draw(images, channels, filters, height, width, dtype=torch.float32):
    shapes = (images, channels, height, width), (filters, channels, 3, 3)
    batches = [torch.randn(s, dtype=dtype).to(memory_format=torch.channels_last) for s in shapes]
    return *batches, torch.randn(filters, dtype=dtype)


def check(*arguments, keep_ties=False):
    ours = [each if each is None else each.detach().requires_grad_() for each in arguments]
    theirs = [exact(each) for each in ours]
    found, wanted = conv_pool(*ours), two_layers(*theirs)
    assert torch.equal(torch.no_grad()(conv_pool)(*ours), found)
    upstream = torch.randn_like(found)
    if not keep_ties:  # where two corners nearly tie, rounding picks the one that gets the gradient
        full = functional.conv2d(*theirs, padding=1).detach()
        rows, columns = wanted.shape[2:]
        windows = full[..., : 2 * rows, : 2 * columns].unfold(2, 2, 2).unfold(3, 2, 2).flatten(4)
        upstream *= windows.topk(2).values.diff()[..., 0] < -1e-5 * full.abs().max()
    found.backward(upstream)
    wanted.backward(upstream.double())
    pairs = [(a.grad, b.grad) for a, b in zip(ours, theirs, strict=True) if a is not None]
    limit = 1e-5 if found.dtype == torch.float32 else 1e-13
    for value, reference in [(found, wanted), *pairs]:
        scale = max(reference.square().mean().sqrt().item(), 1)
        torch.testing.assert_close(value.double(), reference, rtol=0, atol=limit * scale)


SHAPES = [
    (1, 1, 1, 2, 2),
    (7, 1, 16, 9, 11),
    (2, 3, 37, 70, 21),
    (3, 4, 16, 6, 7),
    (13, 16, 32, 8, 8),
    (2, 5, 9, 67, 26),
    (1, 6, 4, 3, 260),
    (13, 130, 70, 5, 6),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_matches_torch_in_float64(cpu_kernels, shape, dtype):
    check(*draw(*shape, dtype))


def test_every_width_of_channels_and_filters(cpu_kernels):
    for channels in range(1, 36):
        check(*draw(2, channels, 36 - channels, 5, 6))


def test_random_shapes_and_layouts(cpu_kernels):
    rng = random.Random(0)
    for _ in range(20):
        sizes = [rng.choice([1, 2, 5, 17]) for _ in range(3)] + rng.choices([2, 3, 8, 35], k=2)
        input, weight, bias = (scattered(each, rng) for each in draw(*sizes))
        check(input, weight, rng.choice([bias, None]))


@pytest.mark.parametrize("channels", [2, 8])
def test_ties_go_to_the_first_as_in_torch(cpu_kernels, channels):
    input, weight, bias = draw(3, channels, 9, 12, 12)
    check(input.round(), weight.round(), bias, keep_ties=True)
    # Flat areas and stripes, as in a picture's background.
    input[0], input[1], input[2] = input[0, :, :1, :1], input[1, :, :1], input[2, :, :, :1]
    check(input, weight, bias, keep_ties=True)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("channels", [2, 8])
def test_values_that_are_not_finite_reach_what_they_do_in_torch(cpu_kernels, channels, value):
    input, weight, bias = draw(2, channels, 9, 10, 10)
    input[1, 1, 4, 5] = value
    full = functional.conv2d(*map(exact, (input, weight, bias)), padding=1)
    wanted, places = functional.max_pool2d(full, 2, return_indices=True)
    found, corners = ops.conv_pool_forward(input, weight, bias, True)
    torch.testing.assert_close(found, wanted.float(), equal_nan=True)
    assert torch.equal(corners.long(), places // 10 % 2 * 2 + places % 2)


@pytest.mark.parametrize("channels", [2, 5])
def test_gradcheck(cpu_kernels, channels):
    variables = [each.requires_grad_() for each in draw(2, channels, 3, 5, 4, torch.float64)]
    assert torch.autograd.gradcheck(conv_pool, variables, fast_mode=True)
    assert torch.autograd.gradgradcheck(conv_pool, variables, fast_mode=True)


@pytest.mark.parametrize("shape", [(5, 3, 20, 40, 40), (9, 70, 100, 10, 10)], ids=str)
def test_results_do_not_depend_on_the_threads(cpu_kernels, shape):
    input, weight = (each.requires_grad_() for each in draw(*shape)[:2])

    def run():
        output = conv_pool(input, weight, None)
        return output, *torch.autograd.grad(output, (input, weight), output)

    torch.testing.assert_close(with_threads(3, run), with_threads(1, run), rtol=0, atol=0)


def test_the_unpooled_map_is_not_stored():
    input, weight, bias = draw(8, 8, 32, 64, 64)
    unpooled = 8 * 32 * 64 * 64 * 4
    assert peak_bytes(lambda: conv_pool(input, weight.requires_grad_(), bias), "cpu") < unpooled / 3


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("weights", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_module_replaces_torchs_two(real_device, weights, autocast):
    torch.manual_seed(0)
    theirs = nn.Conv2d(6, 4, 3, padding=1).to(real_device, memory_format=weights)
    torch.manual_seed(0)
    ours = ConvPool2d(6, 4).to(real_device, memory_format=weights)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    images = draw(2, 6, 4, 7, 8)[0].to(real_device)
    for input in (images, images.contiguous(), images[0], images[:0]):
        with torch.autocast(real_device, torch.bfloat16, enabled=autocast):
            found, wanted = ours(input), functional.max_pool2d(theirs(input), 2)
        torch.testing.assert_close(found, wanted, check_stride=len(input) == 2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_sixteen_bits_are_summed_in_float32_and_rounded_once(dtype):
    ours = [each.to(dtype).requires_grad_() for each in draw(2, 3, 5, 7, 8)]
    theirs = [exact(each) for each in ours]
    found, wanted = conv_pool(*ours), two_layers(*theirs)
    torch.testing.assert_close(found, wanted.to(dtype))
    upstream = torch.randn_like(found)
    torch.testing.assert_close(
        torch.autograd.grad(found, ours, upstream),
        tuple(grad.to(dtype) for grad in torch.autograd.grad(wanted, theirs, upstream.double())),
    )


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, torch.ones(1, 2, 1, 4), "2 x 2"),
        (0, torch.ones(1, 5, 4, 4), r"\(3, 5, 3, 3\), got \(3, 2, 3, 3\)"),
        (1, torch.ones(3, 2, 3, 3).double(), "float32, got float64"),
        (2, torch.ones(4), r"\(4,\).*3 filters"),
    ],
)
def test_bad_arguments_are_named(position, value, message):
    arguments = list(draw(1, 2, 3, 4, 4))
    arguments[position] = value
    with pytest.raises(RuntimeError, match=message):
        conv_pool(*arguments)


def test_compiles_to_one_graph(real_device):
    module = ConvPool2d(5, 4).to(real_device)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for size in (6, 9):
        input = draw(2, 5, 4, size, size)[0].to(real_device).requires_grad_()
        variables = input, *module.parameters()
        grads = [
            torch.autograd.grad(m(input).square().sum(), variables) for m in (compiled, module)
        ]
        torch.testing.assert_close(*grads)


def test_opcheck():
    input, weight, bias = draw(2, 5, 3, 5, 4)
    torch.library.opcheck(ops.conv_pool.default, (input.clone().requires_grad_(), weight, bias))
    torch.library.opcheck(ops.conv_pool_forward.default, (input, weight, None, False))
    saved = ops.conv_pool_forward(input, weight, bias, True)
    torch.library.opcheck(ops.conv_pool_backward.default, (*saved, input, weight, False, True))
