"""The public picture sets that the recipe is chosen and measured on."""

import h5py
import numpy as np
import torch

from catfast.models.base import TensorData

SETS = ("catvnoncat", "cifar_cats")


def read(folder, name, part):
    if name == "catvnoncat":
        with h5py.File(folder / name / f"{part}_catvnoncat.h5") as file:
            images, labels = file[f"{part}_set_x"][:], file[f"{part}_set_y"][:]
    else:
        with np.load(folder / name / f"{part}.npz") as file:
            images, labels = file["x"], file["y"]
    return TensorData(torch.from_numpy(images), torch.from_numpy(labels).long().flatten())


def take(examples, rows):
    return TensorData(examples.inputs[rows], examples.labels[rows])


def folds(examples, count, seed):
    """Stratified pairs of training and validation examples."""
    order = torch.randperm(len(examples.labels), generator=torch.Generator().manual_seed(seed))
    order = order[examples.labels[order].argsort(stable=True)]
    turn = torch.arange(len(order)) % count
    for fold in range(count):
        yield take(examples, order[turn != fold]), take(examples, order[turn == fold])


def accuracy(logits, labels):
    return ((logits > 0) == labels).float().mean().item()
