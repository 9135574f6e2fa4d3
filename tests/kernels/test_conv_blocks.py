"""The CNN's blocks as one operator, against torch's layers in float64."""

import pytest
import torch
from torch.nn import functional

from catfast.ops.conv_blocks import conv_blocks
from tests.kernels.helpers import exact, with_threads

ops = torch.ops.catfast
MOMENTUM, EPS = 0.3, 1e-3


def draw(shape, widths, dtype=torch.float64):
    parameters, buffers, channels = [], [], shape[3]
    for width in widths:
        weight = torch.randn(width, channels, 3, 3, dtype=dtype) / channels**0.5
        parameters += [weight.to(memory_format=torch.channels_last)]
        parameters += [torch.randn(width, dtype=dtype) for _ in range(2)]
        buffers += [torch.randn(width, dtype=dtype), torch.rand(width, dtype=dtype) + 1]
        buffers += [torch.tensor(7)]
        channels = width
    scale = torch.tensor([120, 60], dtype=dtype)
    pictures = torch.randint(256, shape, dtype=torch.uint8)
    return pictures, *scale, [each.requires_grad_() for each in parameters], buffers


def in_layers(pictures, mean, deviation, parameters, buffers, training):
    maps = ((pictures.double() - mean) / deviation).permute(0, 3, 1, 2)
    for at in range(0, len(parameters), 3):
        maps = functional.max_pool2d(functional.conv2d(maps, parameters[at], padding=1), 2)
        norm = *buffers[at : at + 2], *parameters[at + 1 : at + 3], training, MOMENTUM, EPS
        maps = functional.batch_norm(maps, *norm).relu()
        buffers[at + 2] += training
    return maps


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("shape", "widths"),
    [
        ((5, 2, 3, 1), [3]),
        ((9, 28, 28, 1), [16, 32, 20, 16]),
        ((3, 37, 22, 3), [19, 3, 33]),
        ((1, 70, 66, 3), [16, 7]),
    ],
    ids=str,
)
def test_matches_torchs_layers(cpu_kernels, shape, widths, dtype, training):
    *inputs, parameters, buffers = draw(shape, widths, dtype)
    theirs = [exact(each) for each in parameters], [each.double().clone() for each in buffers]
    wanted = in_layers(*inputs, *theirs, training)
    with torch.set_grad_enabled(training):
        found = conv_blocks(*inputs, parameters, buffers, training, MOMENTUM, EPS)
    pairs = [(found, wanted), *zip(buffers, theirs[1], strict=True)]
    if training:
        upstream = torch.randn_like(found)
        grads = torch.autograd.grad(wanted, theirs[0], upstream.double())
        pairs += zip(torch.autograd.grad(found, parameters, upstream), grads, strict=True)
    limit = 1e-4 if dtype == torch.float32 else 1e-12
    for value, reference in pairs:
        scale = max(reference.abs().max().item(), 1)
        torch.testing.assert_close(value.double(), reference, rtol=0, atol=limit * scale)


def test_gradcheck(cpu_kernels):
    *inputs, parameters, buffers = draw((3, 9, 8, 3), [5, 4])
    assert torch.autograd.gradcheck(
        lambda *each: conv_blocks(*inputs, each, buffers, True, MOMENTUM, EPS),
        parameters,
        fast_mode=True,
    )


def test_bytes_floats_and_any_number_of_threads_give_the_same(cpu_kernels):
    pictures, *rest = draw((11, 40, 36, 3), [16, 24, 40], torch.float32)

    def run(pictures):
        output = conv_blocks(pictures, *rest, True, MOMENTUM, EPS)
        return output, *torch.autograd.grad(output, rest[2], output)

    one, three = (
        with_threads(1, lambda: run(pictures)),
        with_threads(3, lambda: run(pictures.float())),
    )
    torch.testing.assert_close(three, one, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda parameters, buffers: parameters.pop(), "three for each block"),
        (lambda parameters, buffers: buffers.pop(), "three for each block"),
        (lambda parameters, buffers: buffers.insert(4, buffers.pop(4)[1:]), r"\(3,\).*4 channels"),
        (lambda parameters, buffers: parameters.insert(3, parameters.pop(3)[:, 1:]), "4, 5, 3, 3"),
    ],
)
def test_bad_arguments_are_named_before_anything_changes(spoil, message):
    *inputs, parameters, buffers = draw((3, 9, 8, 3), [5, 4])
    spoil(parameters, buffers)
    with pytest.raises(RuntimeError, match=message):
        conv_blocks(*inputs, parameters, buffers, True, MOMENTUM, EPS)
    assert buffers[2] == 7


def test_opcheck():
    *inputs, parameters, buffers = draw((3, 9, 8, 3), [5, 4], torch.float32)
    parameters = [each.detach() for each in parameters]
    for training in (False, True):
        arguments = *inputs, parameters, buffers, training, MOMENTUM, EPS
        # A compiled CNN takes the layers instead, so this is never functionalised.
        checks = "test_schema", "test_autograd_registration", "test_faketensor"
        torch.library.opcheck(ops.conv_blocks_forward.default, arguments, test_utils=checks)
    *saved, output = ops.conv_blocks_forward(*arguments)
    torch.library.opcheck(ops.conv_blocks_backward.default, (output, *inputs, parameters, saved))
