"""The geometry of the report's charts. Its template draws them as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from catfast.metrics import Answers, curve, sigmoid
from catfast.training.records import Progress

WIDTH, HEIGHT = 260, 200
"""Of the area inside the axes."""
_MOST_POINTS = 1000
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Line:
    name: str
    """A model's name, which picks the colour."""
    x: np.ndarray
    y: np.ndarray
    dashed: bool = False
    dotted: bool = False
    """Whether each point gets a dot."""


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    y_title: str
    lines: Sequence[Line]
    caption: str
    x_top: float = 1
    y_top: float = 1

    def points(self, line: Line) -> list[tuple[float, float]]:
        x, y = line.x / self.x_top * WIDTH, (1 - line.y / self.y_top) * HEIGHT
        if len(x) > _MOST_POINTS:  # Spaced evenly along the line, which keeps its steep parts.
            walked = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum())
            kept = np.searchsorted(walked, np.linspace(0, walked[-1], _MOST_POINTS))
            x, y = x[np.unique(kept)], y[np.unique(kept)]
        return list(zip(x.round(1).tolist(), y.round(1).tolist(), strict=True))

    def x_ticks(self) -> list[tuple[float, str]]:
        return [(share * WIDTH, text) for share, text in _ticks(self.x_top)]

    def y_ticks(self) -> list[tuple[float, str]]:
        return [((1 - share) * HEIGHT, text) for share, text in _ticks(self.y_top)]


def loss_chart(name: str, history: Sequence[Progress]) -> Chart:
    epochs = np.array([point.epoch for point in history], float)
    few = len(history) < 4
    lines = [Line(name, epochs, np.array([p.train_loss for p in history]), dotted=few)]
    caption = "Training loss."
    if history[0].validation_loss is not None:
        losses = np.array([point.validation_loss for point in history])
        lines.append(Line(name, epochs, losses, dashed=True, dotted=few))
        caption = "Solid: training. Dashed: validation."
    top = 1.05 * max(1e-6, *(line.y.max() for line in lines))
    return Chart(f"Loss of {name}", "Epoch", "Loss", lines, caption, max(epochs[-1], 1), top)


def quality_charts(answers: dict[str, Answers]) -> list[Chart]:
    """ROC, precision-recall and calibration. They need examples of both classes."""
    targets = next(iter(answers.values())).targets
    if targets.min() == targets.max():
        return []
    ends = np.array([0.0, 1.0])
    diagonal = Line("baseline", ends, ends, dashed=True)
    roc, calibration = [diagonal], []
    precision_recall = [Line("baseline", ends, np.full(2, targets.mean()), dashed=True)]
    for name, (_, scores, *_) in answers.items():
        counts = curve(targets, scores)
        recall = np.append(0, counts.recall)
        roc.append(Line(name, np.append(0, counts.false_positive_rate), recall))
        precision_recall.append(Line(name, recall.repeat(2)[1:-1], counts.precision.repeat(2)))
        calibration.append(_calibration(name, targets, sigmoid(scores)))
    guessing = "Dashed: guessing."
    honest = "Reliability. Dashed: perfect."
    top = min(1, 1.1 * max(max(line.x.max(), line.y.max()) for line in calibration))
    calibration.insert(0, Line("baseline", top * ends, top * ends, dashed=True))
    return [
        Chart("ROC", "False positive rate", "Recall", roc, guessing),
        Chart("Precision-recall", "Recall", "Precision", precision_recall, guessing),
        Chart(
            "Calibration", "Predicted probability", "Share positive", calibration, honest, top, top
        ),
    ]


def _calibration(name: str, targets: np.ndarray, probabilities: np.ndarray) -> Line:
    """In groups of equal size, so that no point rests on an example or two."""
    count = min(_CALIBRATION_BINS, max(2, len(targets) // 10))
    groups = np.array_split(np.argsort(probabilities), count)
    predicted = np.array([probabilities[group].mean() for group in groups])
    return Line(name, predicted, np.array([targets[group].mean() for group in groups]), dotted=True)


def _ticks(top: float) -> list[tuple[float, str]]:
    """Round values from zero up, each with its share of the axis."""
    unit = 10.0 ** math.floor(math.log10(top / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if top / (unit * factor) <= 6)
    return [(i * step / top, f"{i * step:g}") for i in range(int(top / step + 1e-9) + 1)]
