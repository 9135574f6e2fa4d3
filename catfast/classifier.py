"""A trained model with all that it needs to answer: preprocessing, classes and threshold."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from catfast.data.examples import Skipped, report_skipped
from catfast.data.labels import Classes
from catfast.data.options import ReadOptions
from catfast.data.pictures import ImagePreprocessing, Pictures
from catfast.data.sources import read_for, scoring_reader
from catfast.data.streams import stream_pictures, stream_tables
from catfast.errors import CatfastError, listing, warn
from catfast.files import write_atomically
from catfast.inference import model_file
from catfast.inference.linear import LinearScorer
from catfast.reporting.metrics import check_threshold, majority_baseline, score, sigmoid

if TYPE_CHECKING:
    from catfast.data.sources import Preprocessing
    from catfast.data.tables.table import Table
    from catfast.inference.network import NetworkScorer

    Scorer = LinearScorer | NetworkScorer


@dataclass(frozen=True)
class Classifier:
    """The keyword arguments `reading` are those of `catfast.data.options.ReadOptions`."""

    scorer: "Scorer" = field(repr=False)
    preprocessing: "Preprocessing" = field(repr=False)
    classes: Classes
    threshold: float = 0.5
    """A probability above it is positive."""

    @property
    def kind(self) -> str:
        """lr, cnn or pretrained."""
        return self.scorer.architecture["kind"]

    def predict_proba(self, inputs: Any, **reading: Any) -> np.ndarray:
        """The probability of the positive class for each picture or row, shaped (N,).

        Takes paths of files and folders, PIL images, arrays or a DataFrame.
        """
        batches = [np.empty(0)]
        for item in self.stream(inputs, ReadOptions(**reading)):
            if isinstance(item, Skipped):
                raise CatfastError(f"Cannot read {item.name}: {item.reason}. Replace or omit it.")
            batches.append(item[1])
        return np.concatenate(batches)

    def predict(self, inputs: Any, threshold: float | None = None, **reading: Any) -> np.ndarray:
        """The name of the class for each picture or row."""
        threshold = self.threshold_or(threshold)
        positive = self.predict_proba(inputs, **reading) > threshold
        return np.where(positive, self.classes.positive, self.classes.negative)

    def stream(
        self, inputs: Any, options: ReadOptions
    ) -> Iterator["tuple[Pictures | Table, np.ndarray] | Skipped"]:
        """Batches of inputs with their probabilities, and the inputs that cannot be read."""
        preprocessing = self._preprocessing_with(options)
        batches: Iterator[Pictures | Table | Skipped]
        if isinstance(preprocessing, ImagePreprocessing):
            batches = stream_pictures(inputs, preprocessing, options.memory_budget)
        else:
            batches = stream_tables(inputs, preprocessing, options)
        notify = _first_few(options.notify)
        for batch in batches:
            if isinstance(batch, Skipped):
                yield batch
            elif len(batch):
                yield batch, sigmoid(self._logits(preprocessing, batch, notify))

    def evaluate(self, data: Any, threshold: float | None = None, **reading: Any) -> dict[str, Any]:
        """The scores on labelled data or, if it has several parts, on its test part."""
        threshold = self.threshold_or(threshold)
        options = ReadOptions(**reading)
        preprocessing = self._preprocessing_with(options)
        examples = read_for(preprocessing, scoring_reader(data, options), options)
        report_skipped(examples.skipped, options.notify)
        targets = self.classes.encode(examples)
        logits = self._logits(preprocessing, examples.inputs, options.notify)
        return {
            **score(targets, logits, threshold),
            "threshold": threshold,
            "classes": [self.classes.negative, self.classes.positive],
            "baseline": majority_baseline(targets, self.classes),
            "skipped": [asdict(item) for item in examples.skipped],
        }

    def threshold_or(self, threshold: float | None) -> float:
        return self.threshold if threshold is None else check_threshold(threshold)

    def describe(self) -> dict[str, str]:
        facts = {
            "model": self.scorer.architecture["backbone"] or self.kind,
            "positive class": self.classes.positive,
            "negative class": self.classes.negative,
            "threshold": f"{self.threshold:.6g}",
        }
        fitted = self.preprocessing
        if isinstance(fitted, ImagePreprocessing):
            colour = "grey" if fitted.channels == 1 else "colour"
            return facts | {"pictures": f"{fitted.width} x {fitted.height}, {colour}"}
        return facts | {
            "number columns": listing((column.name for column in fitted.numbers), 100),
            "category columns": listing((column.name for column in fitted.categories), 100),
        }

    def to_bytes(self) -> bytes:
        is_image = isinstance(self.preprocessing, ImagePreprocessing)
        description = {
            "architecture": self.scorer.architecture,
            "input": "image" if is_image else "table",
            "preprocessing": asdict(self.preprocessing),
            "classes": asdict(self.classes),
            "threshold": self.threshold,
        }
        return model_file.encode(description, self.scorer.weights)

    def save(self, path: str | PathLike[str]) -> None:
        write_atomically({Path(path): self.to_bytes()})

    def export_onnx(self, path: str | PathLike[str]) -> None:
        """Write an image model as ONNX: uint8 pixels (N, H, W, C) in, probabilities (N,) out."""
        from catfast.inference.onnx_export import to_onnx

        write_atomically({Path(path): to_onnx(self)})

    def _logits(
        self, preprocessing: "Preprocessing", inputs: Any, notify: Callable[[str], None]
    ) -> np.ndarray:
        features: Any = preprocessing.transform(inputs, notify)
        return self.scorer.logits(features)

    def _preprocessing_with(self, options: ReadOptions) -> "Preprocessing":
        if isinstance(self.preprocessing, ImagePreprocessing) or not options.missing:
            return self.preprocessing
        return replace(self.preprocessing, missing=(*self.preprocessing.missing, *options.missing))


def load(
    path: str | PathLike[str], device: object = "cpu", notify: Callable[[str], None] = warn
) -> Classifier:
    """Read a saved model. The file holds numbers and JSON only, so no code in it can run.

    `device` is for image models; a table's model runs on the CPU.
    """
    path = Path(path).expanduser()
    try:
        description, weights = model_file.decode(path)
        restore = _restore_network if description["input"] == "image" else _restore_linear
        scorer, preprocessing = restore(description, weights)
        if preprocessing.shape != tuple(scorer.architecture["input_shape"]):
            raise ValueError("its preprocessing does not fit its architecture")
        names = description["classes"]
        classes = Classes(names["negative"], names["positive"], tuple(names["rest"]))
        threshold = float(description["threshold"])
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise model_file.damaged(path, f"({' '.join(str(error).split())[:200]})") from None
    if not isinstance(scorer, LinearScorer):
        from catfast.inference.devices import choose_device

        scorer.module.to(choose_device(str(device), notify))
    return Classifier(scorer, preprocessing, classes, threshold)


def _restore_network(description: Any, weights: Any) -> tuple["Scorer", "Preprocessing"]:
    from catfast.inference.network import NetworkScorer

    scorer = NetworkScorer.restore(description["architecture"], weights)
    return scorer, ImagePreprocessing(**description["preprocessing"])


def _restore_linear(description: Any, weights: Any) -> tuple["Scorer", "Preprocessing"]:
    from catfast.data.tables.coding import TablePreprocessing

    scorer = LinearScorer(description["architecture"], weights)
    return scorer, TablePreprocessing.from_dict(description["preprocessing"])


def _first_few(notify: Callable[[str], None], most: int = 10) -> Callable[[str], None]:
    """Batch after batch would repeat its notices."""
    said: set[str] = set()

    def notify_once(message: str) -> None:
        if message not in said and len(said) < most:
            said.add(message)
            notify(message)

    return notify_once
