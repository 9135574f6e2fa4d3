"""The mlp's formula, which computes alike in NumPy and in torch. Imports no torch.

Its members are separate networks, computed as one batch. Each passes the columns that it reads, and
a linear score of the weak features, through curves of its own and then through its layers.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np

from catfast.models.architecture import Architecture
from catfast.models.curves import Array, Shapes, curve_shapes, heights


def perceptron_shapes(architecture: Architecture) -> Shapes:
    """The saved tensors. The last curve is the score's, so it has no entry in `columns`."""
    members, curves, *_ = architecture.widths
    shapes = curve_shapes(curves, members) | {"columns": (curves - 1,)}
    shapes |= {"score_weight": architecture.input_shape, "score_gain": (members, 1)}
    for layer, (inputs, outputs) in enumerate(pairwise((*architecture.widths[1:], 1))):
        shapes[f"weight{layer}"] = members, outputs, inputs
        shapes[f"bias{layer}"] = members, outputs, 1
    return shapes


def member_logits(
    weights: Mapping[str, Array],
    values: Array,
    relu: Callable[[Array], Array],
    on_input: Callable[[int, Array], Array] = lambda layer, units: units,
) -> Array:
    """(members, N) from the columns and then the score, as (curves, N).

    `on_input` sees, and may change, what each layer takes in: (members, units, N).
    """
    units = heights(weights, values).swapaxes(0, 1)
    for layer in range(sum(name.startswith("weight") for name in weights)):
        units = on_input(layer, relu(units) if layer else units)
        units = weights[f"weight{layer}"] @ units + weights[f"bias{layer}"]
    return units[:, 0] + weights["score_gain"] * values[-1]


def relu(units: np.ndarray) -> np.ndarray:
    return np.maximum(units, 0)


def contributions(weights: Mapping[str, np.ndarray], values: np.ndarray) -> np.ndarray:
    """What each value adds to the members' mean logit. They sum to its change from a row of zeros.

    This is DeepLIFT's rescale rule: a unit passes on the share of a change that it let through.
    """
    before: list[np.ndarray] = []
    inputs: list[np.ndarray] = []

    def note_relu(units: np.ndarray) -> np.ndarray:
        before.append(units[..., 1:] - units[..., :1])
        return relu(units)

    def note_input(layer: int, units: np.ndarray) -> np.ndarray:
        inputs.append(units[..., 1:] - units[..., :1])
        return units

    member_logits(weights, np.pad(values, ((0, 0), (1, 0))), note_relu, note_input)
    rates = np.ones((1, 1, 1), np.float32)
    for layer in reversed(range(len(inputs))):
        rates = weights[f"weight{layer}"].swapaxes(1, 2) @ rates
        if layer:
            change = before[layer - 1]
            rates = rates * (inputs[layer] / np.where(change == 0, 1, change))
    effects = (rates * inputs[0]).mean(0)
    effects[-1] += weights["score_gain"].mean() * values[-1]
    return effects
