"""report.html: one file, with no scripts and nothing fetched."""

import base64
import io
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from catfast.data.dataset import Dataset
from catfast.data.photos import decode
from catfast.data.pictures import ImagePreprocessing, Pictures
from catfast.models import logistic_weights
from catfast.reporting import charts, summary
from catfast.reporting.metrics import sigmoid
from catfast.reporting.results import Outcome

_GALLERY_LENGTH = 8
_THUMBNAIL_SIDE = 128
_TOP_FEATURES = 15


@dataclass(frozen=True)
class Case:
    """One example in a gallery."""

    name: str
    short_name: str
    picture: str | None
    truth: str
    probabilities: dict[str, float]


def render_report(dataset: Dataset, outcomes: dict[str, Outcome], metrics: dict[str, Any]) -> str:
    part = metrics["scored_on"]
    targets = dataset.targets[part]
    logits = {name: outcome.logits[part] for name, outcome in outcomes.items()}
    answers = {name: outcome.is_positive(part) for name, outcome in outcomes.items()}

    def gallery(chosen: np.ndarray, strength: np.ndarray) -> tuple[int, list[Case]]:
        rows = np.flatnonzero(chosen)
        strongest = rows[np.argsort(-strength[rows], kind="stable")[:_GALLERY_LENGTH]]
        return len(rows), [_case(dataset, part, row, logits) for row in strongest]

    votes = np.array(list(answers.values()))
    spread = np.ptp(sigmoid(np.array(list(logits.values()))), axis=0)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("catfast.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        metrics=metrics,
        summary=summary,
        classes=dataset.classes,
        scores=summary.run_scores(metrics),
        width=charts.WIDTH,
        height=charts.HEIGHT,
        quality_charts=charts.quality_charts(targets, logits),
        loss_charts=[
            charts.loss_chart(name, outcome.trained.history)
            for name, outcome in outcomes.items()
            if outcome.trained.history
        ],
        mistakes={
            name: gallery(answers[name] != targets, np.where(targets, -logits[name], logits[name]))
            for name in outcomes
        },
        disagreements=gallery(votes.any(0) != votes.all(0), spread) if len(votes) > 1 else None,
        weights=_weights(outcomes["lr"]) if "lr" in outcomes else None,
    )


def _case(dataset: Dataset, part: str, row: int, logits: dict[str, np.ndarray]) -> Case:
    examples = dataset.parts[part]
    inputs = examples.inputs
    truth = examples.labels.values[examples.labels.codes[row]]
    probabilities = {name: float(sigmoid(values[row])) for name, values in logits.items()}
    if not isinstance(inputs, Pictures):
        name = f"data row {inputs.rows[row]}"
        return Case(f"{name} of {inputs.source}", name, None, truth, probabilities)
    name, pixels = inputs.names[row], np.asarray(inputs.pixels[[row]])[0]
    if inputs.from_files:
        sharper = decode(name, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        pixels = pixels if isinstance(sharper, str) else sharper
    short_name = PurePath(name).name if inputs.from_files else f"picture {name.rpartition(':')[2]}"
    return Case(name, short_name, _data_url(pixels), truth, probabilities)


def _weights(outcome: Outcome) -> dict[str, Any]:
    weights = logistic_weights(outcome.trained.module).double().numpy()
    preprocessing = outcome.classifier.preprocessing
    if isinstance(preprocessing, ImagePreprocessing):
        # Scaled to a high quantile, so that a few large weights do not leave the rest grey.
        scaled = weights / max(np.quantile(np.abs(weights), 0.99), 1e-30)
        return {"picture": _data_url((127.5 + 127.5 * scaled.clip(-1, 1)).astype(np.uint8))}
    names = preprocessing.feature_names()
    largest = max(np.abs(weights).max(), 1e-30)
    top = np.argsort(-np.abs(weights), kind="stable")[:_TOP_FEATURES]
    return {"features": [(names[i], weights[i], abs(weights[i]) / largest) for i in top]}


def _data_url(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
