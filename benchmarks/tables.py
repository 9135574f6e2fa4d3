"""Five-fold ROC AUC of the models for tables, as rows of the table in docs/table-models.md.

    python -m benchmarks.tables FOLDER

The recipe was chosen on the folds of seed 0, so the seeds start at 1.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import catfast
from catfast.data.dataset import prepare
from catfast.data.options import ReadOptions
from catfast.models.rows import read_columns
from catfast.training.observer import SilentObserver

LABELS = {
    "bank.csv": "y",
    "bank_loan.xlsx": "Personal Loan",
    "breast_cancer.csv": "diagnosis",
    "creditcard_small.csv": "Class",
    "spambase.data": "57",
    "titanic.csv": "Survived",
}
MODELS = ("lr", "mlp")


def own_scores(path, label, seed):
    options = {"folds": 5, "test_size": 0, "device": "cpu", "observer": SilentObserver()}
    models = catfast.fit(path, MODELS, label=label, seed=seed, **options).metrics["models"]
    return [models[name]["cross_validation"]["roc_auc"] for name in MODELS]


def boosting_score(path, label, seed):
    """On the same folds and dense features. It trains on their validation rows too."""
    reading = ReadOptions(label=label, notice=lambda _: None)
    dataset = prepare(path, None, reading, None, {"test": 0, "validation": 0.1}, seed)
    scores = []
    for fold in dataset.folds(5, seed):
        dense = np.arange(fold.preprocessing.dense_width)
        features = fold.features(fold.preprocessing, reading)
        x, y = {part: read_columns(f, dense) for part, f in features.items()}, dict(fold.targets)
        x_test, y_test = x.pop("test"), y.pop("test")
        model = HistGradientBoostingClassifier(random_state=seed)
        model.fit(np.concatenate(list(x.values())), np.concatenate([y[part] for part in x]))
        scores.append(roc_auc_score(y_test, model.decision_function(x_test)))
    return np.mean(scores)


def say(name, scores):
    cells = " | ".join(f"{score:.4f}" for score in scores)
    print(f"| {name} | {cells} | {scores[1] - scores[2]:+.4f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the tables")
    parser.add_argument(
        "--table", nargs=2, action="append", metavar=("FILE", "LABEL"), help="instead of the usual"
    )
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| Table | `lr` | `mlp` | Boosting | `mlp` less boosting |\n|---|---|---|---|---|")
    rows = []
    for name, label in options.table or LABELS.items():
        runs = [(options.folder / name, label, seed) for seed in range(1, options.seeds + 1)]
        rows.append(np.mean([[*own_scores(*run), boosting_score(*run)] for run in runs], axis=0))
        say(Path(name).stem, rows[-1])
    say("Mean", np.mean(rows, axis=0))


if __name__ == "__main__":
    main()
