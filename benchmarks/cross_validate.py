"""Score the recipe by repeated cross-validation on a training file. No test split is read.

python -m benchmarks.cross_validate FOLDER catvnoncat cnn --repeats 2 --set epochs=50
"""

import argparse
import ast
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

from benchmarks import pictures
from catfast.models import KINDS
from catfast.models.prediction import predict_logits
from catfast.models.settings import Settings
from catfast.training.loop import train_model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the public data")
    parser.add_argument("data", choices=pictures.SETS)
    parser.add_argument("model", choices=KINDS)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--set", nargs="*", default=[], metavar="SETTING=LITERAL")
    options = parser.parse_args()
    chosen = {name: ast.literal_eval(text) for name, text in (s.split("=") for s in options.set)}

    examples = pictures.read(options.folder, options.data, "train")
    scores = []
    for repeat in range(options.repeats):
        for train, held_out in pictures.folds(examples, options.folds, seed=repeat):
            trained = train_model(
                options.model, train, held_out, Settings(seed=len(scores), **chosen)
            )
            chances = predict_logits(trained.module, held_out.inputs).double().sigmoid().numpy()
            labels = held_out.labels.numpy()
            balance = compute_sample_weight("balanced", labels)
            scores.append(
                {
                    "balanced accuracy": balanced_accuracy_score(labels, chances > 0.5),
                    "ROC AUC": roc_auc_score(labels, chances),
                    "balanced loss": log_loss(labels, chances, sample_weight=balance),
                    "seconds": trained.seconds,
                }
            )
    for name in scores[0]:
        values = [score[name] for score in scores]
        print(f"{name}: {np.mean(values):.3f} ± {np.std(values, ddof=1):.3f} over folds")


if __name__ == "__main__":
    main()
