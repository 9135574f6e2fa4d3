"""What a run found, and its form as metrics.json, whose schema is `Results`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, TypedDict

import numpy as np
import torch

from catfast.data.dataset import Dataset
from catfast.metrics import Baseline, Scores, headline, majority_baseline, mean_score, score
from catfast.ops.info import kernels_in_use
from catfast.reporting.comparisons import Comparison, compare
from catfast.reporting.outcome import Outcome
from catfast.reporting.predictions import doubtful_labels, judges


class DataFacts(TypedDict):
    source: str
    classes: list[str]
    label: str | None
    shape: list[int]
    train: int
    validation: int
    test: int
    positives: dict[str, int]
    skipped: list[dict[str, str]]
    left_out_columns: dict[str, str]
    identical_across_splits: list[list[str]]
    giveaways: dict[str, str]


class ModelFacts(TypedDict, total=False):
    seconds: float
    parameters: int
    settings: dict[str, Any]
    threshold: float
    calibration: dict[str, float]
    chosen_on: str
    validation: Scores | None
    test: Scores | None
    train: Scores
    """Only if nothing was held out."""
    cross_validation: Scores
    """Only with folds, like the next two: the means, with the counts summed."""
    cross_validation_spread: dict[str, float | None]
    folds: list[Scores]
    history: list[dict[str, Any]]


class WrongLabel(TypedDict):
    input: str
    label: str
    probability: float


class RunFacts(TypedDict):
    """What is known before training."""

    device: str
    kernels: str
    seed: int
    data: DataFacts
    run: dict[str, Any]


class Results(RunFacts):
    """The whole of metrics.json."""

    scored_on: str
    headline: list[str]
    models: dict[str, ModelFacts]
    best: str
    baseline: Baseline
    comparisons: list[Comparison]
    likely_wrong_labels: list[WrongLabel]
    notices: list[str]


def run_facts(dataset: Dataset, device: torch.device, seed: int, run: dict[str, Any]) -> RunFacts:
    data = DataFacts(
        source=dataset.name,
        classes=dataset.classes.names,
        label=dataset.parts["train"].label_column,
        shape=list(dataset.preprocessing.shape),
        train=dataset.count("train"),
        validation=dataset.count("validation"),
        test=dataset.count("test"),
        positives={part: int(targets.sum()) for part, targets in dataset.targets.items()},
        skipped=[item.to_dict() for item in dataset.skipped],
        left_out_columns=dataset.left_out,
        identical_across_splits=[list(pair) for pair in dataset.shared],
        giveaways=dataset.giveaways,
    )
    kernels = kernels_in_use(device)
    return RunFacts(device=str(device), kernels=kernels, seed=seed, data=data, run=run)


def run_results(
    facts: RunFacts,
    dataset: Dataset,
    outcomes: dict[str, Outcome],
    is_tuned: bool,
    notices: list[str],
) -> Results:
    part = dataset.scored_part
    answers = {name: outcome.answers[part] for name, outcome in outcomes.items()}
    measures = headline(dataset.targets[part].mean(), is_tuned)
    models = {name: _model_facts(outcome, part) for name, outcome in outcomes.items()}
    best = best_model(models)
    return {
        **facts,
        "scored_on": part,
        "headline": measures,
        "models": models,
        "best": best,
        "baseline": majority_baseline(answers[best], dataset.classes.names),
        "comparisons": compare(answers, measures[0]) if part != "train" else [],
        "likely_wrong_labels": _wrong_labels(dataset, judges(outcomes, best)),
        "notices": notices,
    }


def best_model(models: Mapping[str, Mapping[str, Any]]) -> str:
    """By the loss over the folds or else on the validation part; without either, the last."""

    def loss(name: str) -> float:
        scores = models[name].get("cross_validation") or models[name]["validation"]
        # Unchecked, the mlp is too sure of what it learnt from a few rows.
        return scores["loss"] if scores else name == "mlp"

    return min(reversed(list(models)), key=loss)


def _model_facts(outcome: Outcome, scored_part: str) -> ModelFacts:
    classifier, trained, answers = outcome.classifier, outcome.trained, outcome.answers
    facts = ModelFacts(
        seconds=trained.seconds,
        parameters=sum(tensor.numel() for tensor in trained.module.parameters()),
        settings=asdict(trained.settings),  # By the options' names, which are public.
        threshold=classifier.threshold,
        calibration=classifier.calibration.to_dict(),
        chosen_on=outcome.chosen_on,
        validation=score(answers["validation"]) if "validation" in answers else None,
        test=score(answers["test"]) if "test" in answers else None,
    )
    if scored_part == "train":
        facts["train"] = score(answers["train"])
    if folds := [fold.answers for fold in outcome.folds]:
        facts["cross_validation"], facts["cross_validation_spread"] = mean_score(folds)
        facts["folds"] = list(map(score, folds))
    return {**facts, "history": [progress.to_dict() for progress in trained.history]}


def _wrong_labels(dataset: Dataset, outcomes: dict[str, Outcome]) -> list[WrongLabel]:
    doubts, facts = doubtful_labels(dataset, outcomes)[1], {}
    for part in {doubt.part for doubt in doubts}:  # Taking rows costs as much for one as for all.
        some = dataset.parts[part].take(np.array([d.position for d in doubts if d.part == part]))
        labels = (some.labels.values[code] for code in some.labels.codes)
        facts[part] = zip(dataset.preprocessing.names(some.inputs, None, str), labels, strict=True)
    found = ((*next(facts[doubt.part]), doubt.probability) for doubt in doubts)
    return [WrongLabel(input=name, label=label, probability=p) for name, label, p in found]
