"""Small data sets with known answers."""

import torch

from catfast.models.base import TensorData
from catfast.models.prediction import predict_logits
from catfast.models.settings import Settings
from catfast.training.loop import train_model


def stripes(count=64, shape=(16, 16, 3), positives=0.5, seed=0):
    """Noisy pictures with one bright line anywhere: upright in positives, level in the others."""
    generator = torch.Generator().manual_seed(seed)
    images = torch.randint(128, (count, *shape), dtype=torch.uint8, generator=generator)
    labels = (torch.arange(count) < positives * count).long()
    for image, label in zip(images, labels.tolist(), strict=True):
        place = torch.randint(1, shape[label] - 1, (), generator=generator)
        image.select(label, place).fill_(255)
    return TensorData(images, labels)


def patches(count=64, shape=(8, 8, 3), positives=0.5, seed=0, where=(slice(0, 4),), lift=60):
    """Noisy pictures, of which the positives are brighter in one place."""
    generator = torch.Generator().manual_seed(seed)
    images = torch.randint(192, (count, *shape), dtype=torch.uint8, generator=generator)
    labels = (torch.arange(count) < positives * count).long()
    images[(slice(0, int(labels.sum())), *where)] += lift
    return TensorData(images, labels)


def table(count=400, columns=5, seed=0):
    """Rows from a logistic model with a third or so of positives."""
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randn(count, columns, generator=generator)
    chances = torch.sigmoid(rows @ torch.linspace(-1, 2, columns) - 1)
    return TensorData(rows, torch.bernoulli(chances, generator=generator).long())


def rules(count=1000, columns=8, seed=0):
    """A threshold, a dip, and two columns that matter only together. The others are noise."""
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randn(count, columns, generator=generator)
    step, dip, left, right = rows.T[:4]
    logits = 3 * (step > 0.5) + 3 * (dip.abs() > 1) + 2 * (left * right).sign() - 2
    return TensorData(rows, torch.bernoulli(logits.sigmoid(), generator=generator).long())


def nothing(like):
    return TensorData(like.inputs[:0], like.labels[:0])


def train(kind, examples, device="cpu", **settings):
    return train_model(kind, examples, nothing(examples), Settings(**settings), device)


def accuracy(trained, examples):
    guesses = predict_logits(trained.module, examples.inputs) > 0
    return (guesses == examples.labels).float().mean().item()


def weights(module):
    return torch.cat([tensor.flatten().float().cpu() for tensor in module.state_dict().values()])
