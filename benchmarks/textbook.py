"""The models and the loop of a first PyTorch course: the peers of the training benchmarks."""

import torch
from torch import nn


def logistic(shape):
    height, width, channels = shape
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * height * width, 1), nn.Flatten(0))


def cnn(shape):
    """Three times convolution, ReLU and pooling, then 128 dense units."""
    height, width, channels = shape
    layers = []
    for before, after in [(channels, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    dense = nn.Linear(64 * (height // 8) * (width // 8), 128)
    return nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU(), nn.Linear(128, 1), nn.Flatten(0))


MODELS = {"lr": logistic, "cnn": cnn}


def as_tensors(images):
    """What ToTensor gives: float32 from 0 to 1, channels first."""
    return (images.permute(0, 3, 1, 2) / 255).contiguous()


def stepper(model):
    optimizer, criterion = torch.optim.Adam(model.parameters(), lr=1e-3), nn.BCELoss()

    def step(inputs, labels):
        optimizer.zero_grad()
        loss = criterion(torch.sigmoid(model(inputs)), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train(kind, examples, seed=0, epochs=30):
    """Returns a function from pictures to logits. The data is converted once, not by a loader."""
    torch.manual_seed(seed)
    model = MODELS[kind](examples.inputs.shape[1:])
    step = stepper(model)
    inputs, labels = as_tensors(examples.inputs), examples.labels.float()
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(32):
            step(inputs[rows], labels[rows])
    return torch.no_grad()(lambda images: model(as_tensors(images)))
