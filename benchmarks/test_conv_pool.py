"""ConvPool2d, forward and backward, beside torch's two modules on channels-last input."""

import pytest
import torch
from torch import nn

from catfast.nn import ConvPool2d

# Pictures, channels, filters, side. The first three are layers of the default CNN.
SHAPES = [(32, 3, 16, 64), (32, 16, 32, 32), (32, 64, 128, 8), (7, 27, 45, 53), (1, 256, 256, 20)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_conv_pool(compare, device, shape):
    images, channels, filters, side = shape
    layout = {"device": device, "memory_format": torch.channels_last}
    torch.manual_seed(0)
    input = torch.randn(images, channels, side, side).to(**layout).requires_grad_(channels > 3)
    ours = ConvPool2d(channels, filters, bias=False).to(**layout)
    convolution = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
    convolution.weight = ours.weight
    theirs = nn.Sequential(convolution, nn.MaxPool2d(2))
    upstream = torch.randn_like(theirs(input))
    torch.testing.assert_close(ours(input), theirs(input))
    variables = [each for each in (input, ours.weight) if each.requires_grad]
    candidates = {
        name: lambda module=module: torch.autograd.grad(module(input), variables, upstream)
        for name, module in {"catfast": ours, "torch": theirs}.items()
    }
    compare(
        f"ConvPool2d, {images} x {channels} x {side} x {side} to {filters}",
        candidates,
        device=device,
    )
