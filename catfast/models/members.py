"""The mlp in the form in which it is trained: with gates, dropout and penalties."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from catfast.metrics import log_odds, sigmoid
from catfast.models.architecture import Architecture
from catfast.models.base import Model
from catfast.models.curves import PIECES, pieces
from catfast.models.perceptron import member_logits, perceptron_shapes
from catfast.models.survey import Survey
from catfast.nn.functional import binary_cross_entropy_with_logits

_PACE = 2.0
"""How much faster than the layers the curves and the gates learn."""
_TALLEST_PIECE = 2.5
"""At the start. Standardising alone would blow up a rare category."""
_LEAST_GATE = 0.2
_STIFFNESS = 3.0
_HIDDEN_DROPOUT = 0.15
# From the first member to the last. Some of them suit any table, and their errors differ.
_SPARSITY, _INPUT_DROPOUT = (0.05, 0.5), (0.08, 0.32)
_SMALL_TABLE = 4000


def restraint(count: int) -> float:
    """How much of the dropout and of the weight decay so many rows need."""
    return min(1, math.sqrt(_SMALL_TABLE / count))


class Members(Model):
    """It takes the values of `member_logits`, as rows.

    A gate multiplies each curve. Columns that say nothing alone start with theirs nearly shut, and
    a penalty shuts those that do not earn their place. Without that, a network finds patterns in
    any large number of useless columns.
    """

    knots: Tensor
    means: Tensor
    """Of the pieces. Dropout adds least noise to centred curves."""
    first_rises: Tensor
    gate_costs: Tensor

    def __init__(
        self, architecture: Architecture, survey: Survey, labels: Tensor, candidates: int
    ) -> None:
        """The surveyed columns are the best of so many `candidates`."""
        super().__init__(architecture)
        members, curves, *_ = architecture.widths
        self.count, share = len(labels), labels.float().mean().item()
        self.shapes = perceptron_shapes(architecture)
        self.masks: list[Tensor] = []

        knots = survey.knots()
        shares = pieces(survey.values[:, :: 1 + len(survey.labels) // 1000], knots)
        matters = _chance_of_mattering(survey.relevance, candidates)
        doubts = 1 + (1 - matters) * math.log((1 + candidates) / (1 + matters.sum()))
        noise = math.sqrt(share * (1 - share) / self.count)  # Of a useless gate's gradient.
        for name, array in {
            "knots": knots,
            "means": shares.mean(2, keepdims=True),
            "first_rises": _first_rises(knots, shares)[:, None],
            "gate_costs": noise * np.outer(doubts, np.linspace(*_SPARSITY, members)).ravel(),
        }.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))

        gates = torch.tensor(_LEAST_GATE + (1 - _LEAST_GATE) * matters, dtype=torch.float32)
        gates /= gates.max()
        # What should not decay has one dimension.
        self.gates = nn.Parameter(gates.repeat_interleave(members) / _PACE)
        self.bends = nn.Parameter(torch.zeros(curves, members, PIECES))
        self.layers = nn.ParameterDict({"score_gain": torch.ones(members)})
        for layer, inputs in enumerate(architecture.widths[1:]):
            weight = torch.empty(self.shapes[f"weight{layer}"]).uniform_(-1, 1)
            bias = torch.empty(weight.shape[:2]).uniform_(-1, 1)
            fan_in = inputs if layer else max(4, gates.square().sum().item())
            self.layers[f"weight{layer}"] = weight / math.sqrt(fan_in)
            self.layers[f"bias{layer}"] = bias.flatten() / math.sqrt(inputs if layer else 4)
        nn.init.constant_(self.layers[f"bias{layer}"], log_odds(share))

    def expect_batches(self, size: int, own_rows: slice) -> None:
        """Each place in a batch keeps its dropout masks, so a step draws no random numbers.

        Shuffling still gives a row other masks in every epoch.
        """
        members, *widths = self.architecture.widths
        rates = [torch.linspace(*_INPUT_DROPOUT, members)[:, None, None]]
        rates += [torch.tensor(_HIDDEN_DROPOUT)] * (len(widths) - 1)
        for width, rate in zip(widths, rates, strict=True):
            kept = 1 - restraint(self.count) * rate
            mask = (torch.rand(members, width, size) < kept) / kept
            self.masks.append(mask[..., own_rows].contiguous().to(self.knots.device))

    def weights(self) -> dict[str, Tensor]:
        """As `member_logits` takes them."""
        gates = _PACE * self.gates.view(len(self.knots), -1, 1)
        is_piece = self.first_rises.sign()
        rises = torch.addcmul(self.first_rises, self.bends, is_piece, value=_PACE) * gates
        layers = {name: tensor.view(self.shapes[name]) for name, tensor in self.layers.items()}
        return {"knots": self.knots, "starts": rises @ -self.means, "rises": rises, **layers}

    def logits(self, inputs: Tensor) -> Tensor:
        return member_logits(self.weights(), inputs.T.contiguous(), torch.relu).mean(0)

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        def drop(layer: int, units: Tensor) -> Tensor:
            return self.masks[layer] * units

        logits = member_logits(self.weights(), inputs.T.contiguous(), torch.relu, drop)
        loss = binary_cross_entropy_with_logits(logits, labels.expand_as(logits))
        # The slope of a logarithm, which spares the gates that are wide open.
        gates, bends = self.gates.detach(), self.bends.flatten()
        slopes = _PACE * self.gate_costs * gates.sign() / (1 + 4 * _PACE * gates.abs())
        penalty = self.gates @ slopes + bends @ bends * (_STIFFNESS / self.count)
        # It is not in the reported loss.
        return loss.add(penalty - penalty.detach(), alpha=1 / len(logits))


def _chance_of_mattering(relevance: np.ndarray, candidates: int) -> np.ndarray:
    usual = np.clip((relevance > 2.5).sum() / candidates, 0.01, 0.9)
    return sigmoid(1.5 * (relevance - 2) + log_odds(usual))


def _first_rises(knots: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Of curves halfway between each column's value and its rank, with a deviation of 1."""

    def standardised(rises: np.ndarray) -> np.ndarray:
        deviations = np.einsum("cp,cpn->cn", rises, shares).std(1, keepdims=True)
        return rises / deviations.clip(min=1e-6)

    widths = np.diff(knots)
    is_piece = np.sign(widths)
    rises = standardised(standardised(widths) + standardised(is_piece))
    tallest = _TALLEST_PIECE * np.sqrt(is_piece.sum(1, keepdims=True))
    return rises * (tallest / rises.sum(1, keepdims=True).clip(min=1e-6)).clip(max=1)
