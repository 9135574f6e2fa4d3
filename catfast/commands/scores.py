"""Scores as the terminal shows them."""

from collections.abc import Sequence
from typing import Any

from catfast.commands.text import say, say_table
from catfast.reporting import summary


def say_scores(scores: dict[str, dict[str, Any]], headline: Sequence[str] | None = None) -> None:
    rows = summary.score_rows(scores, headline)
    matrices = [column["confusion_matrix"] for column in scores.values()]
    rows += [
        ["True / false positives", *(f"{m[1][1]:,} / {m[0][1]:,}" for m in matrices)],
        ["True / false negatives", *(f"{m[0][0]:,} / {m[1][0]:,}" for m in matrices)],
    ]
    say_table(rows)
    say(summary.describe_baseline(scores["baseline"]))


def say_results(metrics: dict[str, Any]) -> None:
    if folds := summary.fold_scores(metrics):
        say()
        say(summary.folds_title(metrics))
        say_table(summary.score_rows(folds, metrics["headline"]))
    say()
    say(summary.scores_title(metrics))
    say_scores(summary.run_scores(metrics), metrics.get("headline"))
    for sentences in (summary.verdicts, summary.choices, summary.giveaways, summary.advice):
        for sentence in sentences(metrics):
            say(sentence)
