"""A network, its data and its optimizers, each from torch's classes and from catfast's."""

from functools import partial
from types import SimpleNamespace

import torch
from torch import nn

import catfast.nn
import catfast.optim


def three_layers(channels, **options):
    return nn.Sequential(nn.MaxPool2d(2), nn.BatchNorm2d(channels, **options), nn.ReLU())


TORCH = SimpleNamespace(
    block=three_layers, loss=nn.BCEWithLogitsLoss, Adam=torch.optim.Adam, AdamW=torch.optim.AdamW
)
CATFAST = SimpleNamespace(
    block=catfast.nn.PoolNormReLU,
    loss=catfast.nn.BCEWithLogitsLoss,
    Adam=catfast.optim.Adam,
    AdamW=catfast.optim.AdamW,
)
CODED = SimpleNamespace(**vars(CATFAST) | {"AdamW": partial(catfast.optim.AdamW, state_bits=8)})
# With a large eps, a gradient of the wrong scale gives a different step.
OPTIONS = {"lr": 0.05, "eps": 1e-2}


def network(library, **options):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, bias=False),
        library.block(4, **options),
        nn.Flatten(),
        nn.Linear(36, 1),
    )


def perceptron(dtype=torch.float32):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(72, 7), nn.Tanh(), nn.Linear(7, 1)).to(dtype)


def batches(count=4):
    generator = torch.Generator().manual_seed(1)
    images = 2 * torch.randn(count, 8, 2, 6, 6, generator=generator) + 1
    return list(zip(images, (images.mean((2, 3, 4)) > 1).float()[..., None], strict=True))


def train(library, model, optimizer, steps=None, rows=slice(None), before_step=lambda: None):
    dtype = next(model.parameters()).dtype
    for images, labels in batches() if steps is None else steps:
        optimizer.zero_grad()
        library.loss()(model(images[rows].to(dtype)), labels[rows]).backward()
        before_step()
        optimizer.step()


def values(model):
    """Parameters and statistics, without the names that the three layers give them."""
    return [value for value in model.state_dict().values() if value.is_floating_point()]


def assert_same(program, **tolerances):
    """Runs program(library) with catfast's classes and with torch's, and returns the result."""
    found = program(CATFAST)
    torch.testing.assert_close(found, program(TORCH), **tolerances)
    return found
