"""Test accuracy with default settings over many seeds, as rows of the table in docs/training.md.

    python -m benchmarks.accuracy FOLDER

This reads the test splits, so it must never guide a choice; cross_validate.py is for that.
"""

import argparse
import statistics
import time
from pathlib import Path

import catfast
from benchmarks import pictures, textbook

MODELS = ("majority", "textbook-lr", "textbook-cnn", "lr", "cnn", "pretrained")
PHOTOS = "pets_128"
"""It has no test split, so each seed holds out a tenth. Only catfast's models read it."""


def run(folder, data, model, seed):
    """The test accuracy, and the seconds that training took."""
    if not model.startswith(("textbook", "majority")):
        fitted = catfast.fit(folder / data, model, seed=seed, device="cpu", test_size=0.1)
        results = fitted.metrics["models"][model]
        return results["test"]["accuracy"], results["seconds"]
    train, test = (pictures.read(folder, data, part) for part in ("train", "test"))
    if model == "majority":
        return (test.labels == test.labels.mode().values).float().mean().item(), 0.0
    started = time.perf_counter()
    predict = textbook.train(model.removeprefix("textbook-"), train, seed)
    seconds = time.perf_counter() - started
    return pictures.accuracy(predict(test.inputs), test.labels), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the public data")
    parser.add_argument(
        "--data", nargs="+", choices=(*pictures.SETS, PHOTOS), default=pictures.SETS
    )
    parser.add_argument("--model", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    for data in options.data:
        for model in options.model:
            runs = [run(options.folder, data, model, seed) for seed in range(options.seeds)]
            points = [100 * accuracy for accuracy, _ in runs]
            print(
                f"| {data} | {model} | {statistics.mean(points):.1f} ± "
                f"{statistics.pstdev(points):.1f} | {min(points):.1f} to {max(points):.1f} | "
                f"{statistics.median(seconds for _, seconds in runs):.1f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
