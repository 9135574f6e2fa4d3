"""The answers example by example: predictions.csv, and the labels that they put in doubt."""

from typing import NamedTuple

import numpy as np

from catfast.data.dataset import Dataset
from catfast.metrics import sigmoid
from catfast.reporting.cells import csv_cell
from catfast.reporting.outcome import Outcome

_MOST_DOUBTS = 25


class Doubt(NamedTuple):
    part: str
    position: int
    """Within the part."""
    probability: float
    """Of the positive class."""


def predictions_csv(dataset: Dataset, outcomes: dict[str, Outcome]) -> str:
    """A line for each held-out example, in the data's order; for all if none was held out."""
    logits = [_logits_by_row(dataset, outcome) for outcome in outcomes.values()]
    folds = next(iter(outcomes.values())).folds
    titles = np.array([*dataset.parts, *(f"fold {n + 1}" for n in range(len(folds)))], object)
    sources = np.zeros(len(logits[0]), np.int32)  # Places in `titles`, where train is the first.
    for place, rows in enumerate([*dataset.rows.values(), *(fold.rows for fold in folds)]):
        sources[rows] = place
    line, lines, positions = "%s,%s,%s" + ",%.6g" * len(outcomes) + "\n", list[str](), []
    for part, examples in dataset.parts.items():
        kept = np.flatnonzero((sources[dataset.rows[part]] > 0) | (len(titles) == 1))
        if not len(kept):
            continue
        positions.append(rows := dataset.rows[part][kept])
        names = np.array(dataset.preprocessing.names(examples.inputs, None, csv_cell), object)
        labels = np.array(list(map(csv_cell, examples.labels.values)), object)
        columns = [names[kept], titles[sources[rows]], labels[examples.labels.codes[kept]]]
        columns += [sigmoid(each[rows]) for each in logits]
        lines += map(line.__mod__, zip(*(column.tolist() for column in columns), strict=True))
    in_order = np.array(lines, object)[np.argsort(np.concatenate(positions), kind="stable")]
    header = ",".join(["input,part,label", *(f"probability_{name}" for name in outcomes)])
    return header + "\n" + "".join(in_order.tolist())


def judges(outcomes: dict[str, Outcome], best: str) -> dict[str, Outcome]:
    """Those that check the labels. Each model learns other wrong ones by heart, if it saw them."""
    saw_them = "train" in outcomes[best].answers and not outcomes[best].folds
    return outcomes if saw_them else {best: outcomes[best]}


def doubtful_labels(dataset: Dataset, outcomes: dict[str, Outcome]) -> tuple[int, list[Doubt]]:
    """How many labels the models could check, and the least likely by their mean logit."""
    by_row = np.mean([_logits_by_row(dataset, each) for each in outcomes.values()], axis=0)
    checked, found = 0, []
    for part, rows in dataset.rows.items():
        logits = by_row[rows]
        support = np.where(dataset.targets[part], logits, -logits)
        checked += int(np.isfinite(logits).sum())
        against = np.flatnonzero(support < 0)
        for index in against[np.argsort(support[against], kind="stable")[:_MOST_DOUBTS]].tolist():
            found.append((support[index], Doubt(part, index, float(sigmoid(logits[index])))))
    return checked, [doubt for _, doubt in sorted(found)[:_MOST_DOUBTS]]


def _logits_by_row(dataset: Dataset, outcome: Outcome) -> np.ndarray:
    """For each of `Dataset.rows`: its fold's logit, or else the final model's, or else NaN."""
    logits = np.full(1 + max(rows.max() for rows in dataset.rows.values()), np.nan)
    for part, answers in outcome.answers.items():
        logits[dataset.rows[part]] = answers.logits
    for fold in outcome.folds:
        logits[fold.rows] = fold.answers.logits
    return logits
