"""The comparison of the models in words and figures, for the terminal and the report alike."""

from collections.abc import Sequence
from typing import Any

from catfast.data.protocol import input_kind, preprocessing_class
from catfast.metrics import headline

_MEASURES = {
    "accuracy": ("Accuracy", ".1%"),
    "balanced_accuracy": ("Balanced accuracy", ".1%"),
    "precision": ("Precision", ".1%"),
    "recall": ("Recall", ".1%"),
    "f1": ("F1", ".3f"),
    "roc_auc": ("ROC AUC", ".3f"),
    "pr_auc": ("PR AUC", ".3f"),
    "loss": ("Loss", ".3f"),
}
_INTERVAL = "95% interval"
_FEW_PHOTOS, _GOOD_ENOUGH = 10_000, 0.98


def score_rows(scores: dict[str, dict[str, Any]], first: Sequence[str] | None) -> list[list[str]]:
    """A header row, then a row for each measure with a column for each model.

    The measures `first`, by default those that suit the classes, lead, with their intervals.
    """
    columns = scores.values()
    if first is None:
        some = next(iter(columns))
        first = headline(sum(some["confusion_matrix"][1]) / some["count"])

    def cell(column: dict[str, Any], key: str, style: str) -> str:
        if (value := column.get(key)) is None:
            return "-"
        if isinstance(value, list):
            return " - ".join(format(end, style) for end in value)
        spread = column.get("spread", {}).get(key)
        return format(value, style) + ("" if spread is None else f" +- {spread:{style}}")

    rows = []
    for key in dict.fromkeys([*first, *_MEASURES]):
        title, style = _MEASURES[key]
        rows += [(title, key, style), *[(_INTERVAL, f"{key}_interval", style)] * (key in first)]
    others = [("Threshold", "threshold", ".3g"), ("Seconds to train", "seconds", ".2f")]
    rows += [row for row in others if any(row[1] in column for column in columns)]
    return [["", *scores], *([t, *(cell(c, k, style) for c in columns)] for t, k, style in rows)]


def run_scores(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The scores of a run's models and of the baseline, on the part that the run scored."""
    part = metrics["scored_on"]
    scores = {
        name: {**model[part], "threshold": model["threshold"], "seconds": model["seconds"]}
        for name, model in metrics["models"].items()
    }
    return {**scores, "baseline": metrics["baseline"]}


def fold_scores(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Empty without folds."""
    return {
        name: {**model["cross_validation"], "spread": model["cross_validation_spread"]}
        for name, model in metrics["models"].items()
        if "cross_validation" in model
    }


def folds_title(metrics: dict[str, Any]) -> str:
    model = metrics["models"][metrics["best"]]
    return (
        f"Cross-validation on {model['cross_validation']['count']:,} examples: the mean and "
        f"standard deviation of {len(model['folds'])} folds"
    )


def scores_title(metrics: dict[str, Any]) -> str:
    part = metrics["scored_on"]
    count = f"{metrics['data'][part]:,}"
    if part == "test":
        return f"Scores on {count} test examples"
    return f"Scores on {count} {'training' if part == 'train' else part} examples (no test data)"


def describe_baseline(baseline: dict[str, Any]) -> str:
    answer = baseline["answer"]
    return f"The baseline always answers {answer!r}, the majority class of these examples."


def verdicts(metrics: dict[str, Any]) -> list[str]:
    return list(map(_verdict, metrics["comparisons"]))


def _verdict(comparison: dict[str, Any]) -> str:
    first, second = (name.replace("baseline", "the baseline") for name in comparison["models"])
    p_value, by = comparison["p_value"], comparison.get("measure", "accuracy")
    evidence = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    if by == "accuracy":
        wins, losses = comparison["only_right"]
        claim = f"is {'more' if wins > losses else 'less'} accurate"
    else:
        claim = f"ranks the examples {'better' if comparison['difference'] > 0 else 'worse'}"
        evidence = f"{_MEASURES[by][0]}, {evidence}"
    if not comparison["exceeds_chance"]:
        return f"{first} and {second} differ by no more than chance ({evidence})."
    return f"{first} {claim} than {second}, beyond chance ({evidence})."


def giveaways(metrics: dict[str, Any]) -> list[str]:
    return [
        f"Column {name!r} gives the answer away: {how} If it is not known before the answer, "
        "these scores are too good: leave it out with --ignore."
        for name, how in metrics["data"].get("giveaways", {}).items()
    ]


def choices(metrics: dict[str, Any]) -> list[str]:
    """How the probabilities, the threshold and the best model came about."""
    if "best" not in metrics:  # A finished run of 0.1.0, shown again by --resume.
        return []
    model, options = metrics["models"][metrics["best"]], metrics["run"]["options"]
    validation = f"{metrics['data']['validation']:,} validation examples"
    sources = {
        "cross_validation": "calibrated on the folds",
        "validation": f"calibrated on {validation}",
        "train": "unchecked, for want of validation examples of both classes",
    }
    found = {name: sources[each["chosen_on"]] for name, each in metrics["models"].items()}
    sentences = [f"The probabilities of {name} are {how}." for name, how in found.items()]
    if len(set(found.values())) == 1:
        sentences = [f"The probabilities are {sources[model['chosen_on']]}."]
    if goal := next((key for key in ("precision", "recall") if options[key]), None):
        sentences.append(f"The threshold aims at a {goal} of {options[goal]:g}.")
    elif cost := options["miss_cost"]:
        sentences.append(f"The threshold suits a miss that costs {cost:g} false alarms.")
    elif model["threshold"] != 0.5:
        sentences.append("The threshold makes the two classes count equally.")
    elif metrics["headline"][0] == "pr_auc":
        sentences.append("Positives are rare. To find more of them, set --miss-cost or --recall.")
    if len(metrics["models"]) > 1 and (model["validation"] or "folds" in model):
        where = "the folds" if "folds" in model else validation
        sentences.append(f"{metrics['best']} is the best model by its loss on {where}.")
    return sentences


def advice(metrics: dict[str, Any]) -> list[str]:
    data, models = metrics["data"], metrics["models"]
    accuracy = max(
        model[metrics["scored_on"]]["balanced_accuracy"] or 0 for model in models.values()
    )
    has_room = accuracy < _GOOD_ENOUGH or metrics["scored_on"] == "train"
    kind = preprocessing_class(input_kind(data["shape"]))
    are_photos = kind.may_be_photos(data["shape"]) and data["source"] != "demo"
    if "pretrained" in models or not (are_photos and data["train"] < _FEW_PHOTOS and has_room):
        return []
    return [
        f"With only {data['train']:,} photos to learn from, the pretrained model is likely to be "
        "far better. To try it, run again with --model pretrained "
        "(it needs: pip install 'catfast[pretrained]')."
    ]


def describe_data(data: dict[str, Any]) -> str:
    what = preprocessing_class(input_kind(data["shape"])).describe_shape(data["shape"])
    if data["source"] == "demo":
        what += ", drawn by catfast (not photos)"
    counts = ", ".join(f"{data[part]:,} {part}" for part in ("train", "validation", "test"))
    skipped = f", {len(data['skipped']):,} skipped" if data["skipped"] else ""
    return f"{what}; {counts}{skipped}"
