"""The comparison of the models in words and figures, for the terminal and the report alike."""

from typing import Any

_PERCENTAGES = {
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
}
_DECIMALS = {"f1": "F1", "roc_auc": "ROC AUC", "pr_auc": "PR AUC", "loss": "Loss"}


def score_rows(scores: dict[str, dict[str, Any]]) -> list[list[str]]:
    """A header row, then a row for each measure with a column for each model."""
    columns = scores.values()

    def row(title: str, key: str, style: str) -> list[str]:
        return [title, *("-" if s.get(key) is None else format(s[key], style) for s in columns)]

    intervals = ("{:.1%} - {:.1%}".format(*s["accuracy_interval"]) for s in columns)
    return [
        ["", *scores],
        row("Accuracy", "accuracy", ".1%"),
        ["95% interval", *intervals],
        *(row(title, key, ".1%") for key, title in _PERCENTAGES.items()),
        *(row(title, key, ".3f") for key, title in _DECIMALS.items()),
        row("Threshold", "threshold", ".3g"),
        *([row("Seconds to train", "seconds", ".2f")] * any("seconds" in s for s in columns)),
    ]


def run_scores(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The scores of a run's models and of the baseline, on the part that the run scored."""
    part = metrics["scored_on"]
    scores = {
        name: {**model[part], "threshold": model["threshold"], "seconds": model["seconds"]}
        for name, model in metrics["models"].items()
    }
    return {**scores, "baseline": metrics["baseline"]}


def scores_title(metrics: dict[str, Any]) -> str:
    part = metrics["scored_on"]
    count = f"{metrics['data'][part]:,}"
    if part == "test":
        return f"Scores on {count} test examples"
    return f"Scores on {count} {'training' if part == 'train' else part} examples (no test data)"


def baseline_note(baseline: dict[str, Any]) -> str:
    answer = baseline["answer"]
    return f"The baseline always answers {answer!r}, the majority class of these examples."


def verdicts(metrics: dict[str, Any]) -> list[str]:
    sentences = []
    for comparison in metrics["comparisons"]:
        first, second = (name.replace("baseline", "the baseline") for name in comparison["models"])
        p_value = comparison["p_value"]
        evidence = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
        if not comparison["exceeds_chance"]:
            sentences.append(f"{first} and {second} differ by no more than chance ({evidence}).")
            continue
        verdict = "more" if comparison["only_right"][0] > comparison["only_right"][1] else "less"
        sentences.append(
            f"{first} is {verdict} accurate than {second}, beyond chance ({evidence})."
        )
    return sentences


def describe_data(data: dict[str, Any]) -> str:
    shape = data["shape"]
    if len(shape) == 1:
        what = f"rows of {shape[0]:,} features"
    else:
        what = f"{'grey' if shape[2] == 1 else 'colour'} pictures of {shape[1]} x {shape[0]}"
    if data["source"] == "demo":
        what += ", drawn by catfast (not photos)"
    counts = ", ".join(f"{data[part]:,} {part}" for part in ("train", "validation", "test"))
    skipped = f", {len(data['skipped']):,} skipped" if data["skipped"] else ""
    return f"{what}; {counts}{skipped}"
