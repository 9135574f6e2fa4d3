"""report.html: one file, with no scripts and nothing fetched."""

import base64
import io
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from catfast.data.dataset import Dataset
from catfast.data.options import ReadOptions
from catfast.data.protocol import Influence, Shown
from catfast.metrics import Answers, losses, sigmoid
from catfast.reporting import charts, summary
from catfast.reporting.outcome import Outcome
from catfast.reporting.predictions import doubtful_labels, judges
from catfast.reporting.trade_off import trade_off

_GALLERY_LENGTH = 8
_THUMBNAIL_SIDE = 128


def render_report(dataset: Dataset, outcomes: dict[str, Outcome], metrics: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("catfast.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_url"] = _data_url
    answers = {name: outcome.answers[dataset.scored_part] for name, outcome in outcomes.items()}
    miss_cost, judging = metrics["run"]["options"]["miss_cost"], judges(outcomes, metrics["best"])
    checked, doubts = doubtful_labels(dataset, judging)
    judge = " with ".join(judging)
    return environment.get_template("report.html").render(
        metrics=metrics,
        summary=summary,
        classes=dataset.classes,
        scores=summary.run_scores(metrics),
        width=charts.WIDTH,
        height=charts.HEIGHT,
        quality_charts=charts.quality_charts(answers),
        trade_offs={
            name: trade_off(answers[name], outcome.classifier.threshold, miss_cost)
            for name, outcome in outcomes.items()
        },
        miss_cost=miss_cost,
        checked_labels=checked,
        judge=judge,
        doubts=[_case(dataset, part, position, {judge: p}) for part, position, p in doubts],
        loss_charts=[charts.loss_chart(name, o.trained.history) for name, o in outcomes.items()],
        weights={
            name: outcome.classifier.preprocessing.show_weights(
                weights.double().numpy() * outcome.classifier.calibration.slope
            )
            for name, outcome in outcomes.items()
            if (weights := outcome.trained.module.input_weights()) is not None
        },
        influences={
            name: found
            for name, outcome in outcomes.items()
            if (found := _influences(dataset, outcome))
        },
        looked={
            name: _explained(dataset, outcome)
            for name, outcome in outcomes.items()
            if dataset.preprocessing.can_explain
        },
        **_galleries(dataset, answers),
    )


def _case(
    dataset: Dataset,
    part: str,
    row: int,
    probabilities: dict[str, float],
    shown: Shown | None = None,
) -> dict[str, Any]:
    examples = dataset.parts[part]
    return {
        **(shown or dataset.preprocessing.show(examples.inputs, row))._asdict(),
        "truth": examples.labels.values[examples.labels.codes[row]],
        "probabilities": probabilities,
    }


def _influences(dataset: Dataset, outcome: Outcome) -> list[Influence]:
    inputs, targets = dataset.parts["train"].inputs, dataset.targets["train"]
    return dataset.preprocessing.influences(inputs, targets, outcome.classifier.evidence)


def _explained(dataset: Dataset, outcome: Outcome) -> list[dict[str, Any]]:
    """The surest positive answers, the surest negative ones, and the worst mistakes."""
    part, classifier = dataset.scored_part, outcome.classifier
    answers = outcome.answers[part]
    surest = np.argsort(losses(answers.targets, answers.logits), kind="stable")
    is_right = (answers.predicted == answers.targets)[surest]
    right, wrong = surest[is_right], surest[~is_right][::-1]
    rows = np.concatenate([*(right[answers.targets[right] == c][:3] for c in (1, 0)), wrong[:2]])
    inputs = dataset.parts[part].inputs.take(rows)
    shown = classifier.explain(inputs, answers.predicted[rows] == 1, ReadOptions())
    return [
        _case(dataset, part, row, {classifier.kind: float(sigmoid(answers.logits[row]))}, each)
        for row, each in zip(rows.tolist(), shown, strict=True)
    ]


def _galleries(dataset: Dataset, answers: dict[str, Answers]) -> dict[str, Any]:
    """Each is a count of cases, and the strongest of them."""
    probabilities = {name: sigmoid(each.logits) for name, each in answers.items()}

    def case(row: int) -> dict[str, Any]:
        shown = {name: float(found[row]) for name, found in probabilities.items()}
        return _case(dataset, dataset.scored_part, row, shown)

    def gallery(chosen: np.ndarray, strength: np.ndarray) -> tuple[int, list[dict[str, Any]]]:
        rows = np.flatnonzero(chosen)
        strongest = rows[np.argsort(-strength[rows], kind="stable")[:_GALLERY_LENGTH]]
        return len(rows), list(map(case, strongest))

    votes = np.array([each.predicted for each in answers.values()])
    spread = np.ptp(list(probabilities.values()), axis=0)
    return {
        "mistakes": {
            name: gallery(each.predicted != each.targets, losses(each.targets, each.logits))
            for name, each in answers.items()
        },
        "disagreements": gallery(votes.any(0) != votes.all(0), spread) if len(votes) > 1 else None,
    }


def _data_url(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
