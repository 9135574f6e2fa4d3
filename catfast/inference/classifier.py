"""A trained model with all that it needs to answer: preprocessing, classes and threshold."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from catfast.data.examples import Inputs, Skipped
from catfast.data.labels import Classes
from catfast.data.options import ReadOptions
from catfast.data.protocol import Preprocessing, Reason, Shown, preprocessing_class
from catfast.data.sources import read_for, scoring_reader
from catfast.data.sparse import SparseRows
from catfast.errors import CatfastError, OnNotice, is_out_of_memory, notice_as_warning, once_each
from catfast.files import write_atomically
from catfast.inference import model_file
from catfast.inference.calibration import Calibration
from catfast.inference.options import PROBABILITY
from catfast.inference.scorers import Scorer, restore_scorer
from catfast.metrics import Answers, majority_baseline, score, sigmoid
from catfast.models import Architecture

_EXPLAINED_AT_ONCE = 4  # A backbone keeps about 100 MB a picture for its gradients.


@dataclass(frozen=True)
class Classifier:
    """The keyword arguments `reading` are those of `catfast.data.options.ReadOptions`."""

    scorer: Scorer = field(repr=False)
    preprocessing: Preprocessing = field(repr=False)
    classes: Classes
    threshold: float = 0.5
    """A probability above it is positive."""
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def kind(self) -> str:
        """Its name for `--model`."""
        return self.scorer.architecture.kind

    def predict_proba(self, inputs: Any, **reading: Any) -> np.ndarray:
        """The probability of the positive class for each picture or row, shaped (N,).

        Takes paths of files and folders, PIL images, arrays, a DataFrame, a dict of columns,
        or one row or several, as values or as dicts. If the model's only input is text, strings in
        a list are messages, never paths.
        """
        batches = self._readable(inputs, ReadOptions(**reading))
        return np.concatenate([np.empty(0), *(probabilities for _, probabilities in batches)])

    def predict(self, inputs: Any, threshold: float | None = None, **reading: Any) -> np.ndarray:
        """The label for each picture or row, of the type that the training labels had."""
        threshold = self.threshold_or(threshold)
        positive = self.predict_proba(inputs, **reading) > threshold
        return self.classes.decode(positive)

    def reasons(
        self, inputs: Any, threshold: float | None = None, **reading: Any
    ) -> list[list[Reason]]:
        """For each row of a table, up to three cells or words that speak most for its label."""
        threshold, options = self.threshold_or(threshold), ReadOptions(**reading)
        return [
            row
            for batch, chances in self._readable(inputs, options)
            for row in self.preprocessing.reasons(
                batch, self.evidence, chances > threshold, options
            )
        ]

    def evidence(self, features: Any) -> Any:
        """What each of a table's features adds to the calibrated log odds."""
        found = self.scorer.evidence(features, np.ones(len(features), bool))
        if isinstance(found, SparseRows):
            return found.with_values(found.matrix.data * self.calibration.slope)
        return found * self.calibration.slope

    def _readable(self, inputs: Any, options: ReadOptions) -> Iterator[tuple[Inputs, np.ndarray]]:
        for item in self.stream(inputs, options):
            if isinstance(item, Skipped):
                raise CatfastError(f"Cannot read {item.name}: {item.reason}. Replace or omit it.")
            yield item

    def stream(
        self, inputs: Any, options: ReadOptions
    ) -> Iterator[tuple[Inputs, np.ndarray] | Skipped]:
        """Batches of inputs with their probabilities, and the inputs that cannot be read."""
        # Batch after batch would repeat its notices.
        quieter = replace(options, notice=once_each(options.notice, most=10))
        for batch in self.preprocessing.stream(inputs, options):
            if isinstance(batch, Skipped):
                yield batch
            elif len(batch):
                yield batch, sigmoid(self._logits(batch, quieter))

    def explain(
        self, inputs: Inputs, is_positive: np.ndarray, options: ReadOptions, large: bool = False
    ) -> Iterator[Shown]:
        """Each of these inputs, with what speaks for the answer that it got."""
        for start in range(0, len(inputs), _EXPLAINED_AT_ONCE):
            rows = np.arange(start, min(start + _EXPLAINED_AT_ONCE, len(inputs)))
            features = np.asarray(self.preprocessing.transform(inputs.take(rows), options)[:])
            evidence = self.scorer.evidence(features, is_positive[rows])
            for row, each in zip(rows.tolist(), evidence, strict=True):
                yield self.preprocessing.explain(inputs, row, each, large)

    def evaluate(self, data: Any, threshold: float | None = None, **reading: Any) -> dict[str, Any]:
        """The scores on labelled data or, if it has several parts, on its test part."""
        threshold = self.threshold_or(threshold)
        options = ReadOptions(**reading)
        examples = read_for(self.preprocessing, scoring_reader(data, options), options)
        targets = self.classes.encode(examples)
        groups = self.preprocessing.find_groups([examples.inputs], options)
        answers = Answers.at(threshold, targets, self._logits(examples.inputs, options), groups)
        return {
            **score(answers),
            "threshold": threshold,
            "classes": self.classes.names,
            "baseline": majority_baseline(answers, self.classes.names),
            "skipped": [item.to_dict() for item in examples.skipped],
        }

    def threshold_or(self, threshold: float | None) -> float:
        if threshold is None:
            return self.threshold
        PROBABILITY.check("threshold", threshold)
        return threshold

    def describe(self) -> dict[str, str]:
        return {
            "model": self.scorer.architecture.backbone or self.kind,
            "positive class": self.classes.positive,
            "negative class": self.classes.negative,
            "threshold": f"{self.threshold:.6g}",
            **self.preprocessing.describe(),
        }

    def to_bytes(self) -> bytes:
        description = model_file.Description(
            architecture=self.scorer.architecture.to_dict(),
            input=self.preprocessing.input_kind,
            preprocessing=self.preprocessing.to_dict(),
            classes=self.classes.to_dict(),
            threshold=self.threshold,
            calibration=self.calibration.to_dict(),
        )
        return model_file.encode(description, self.scorer.weights)

    def save(self, path: str | PathLike[str]) -> None:
        write_atomically({Path(path): self.to_bytes()})

    def export_onnx(self, path: str | PathLike[str]) -> None:
        """Write an image model as ONNX: uint8 pixels (N, H, W, C) in, probabilities (N,) out."""
        from catfast.inference.onnx_export import to_onnx

        content = to_onnx(self.scorer, self.calibration, self.classes, self.threshold)
        write_atomically({Path(path): content})

    def _logits(self, inputs: Inputs, options: ReadOptions) -> np.ndarray:
        return self.calibration(self.scorer.logits(self.preprocessing.transform(inputs, options)))


def load(
    path: str | PathLike[str], device: object = "cpu", notice: OnNotice = notice_as_warning
) -> Classifier:
    """Read a saved model. The file holds numbers and JSON only, so no code in it can run.

    `device` is for image models; a table's model runs on the CPU.
    """
    path = Path(path).expanduser()
    try:
        stored, weights = model_file.decode(path)
        scorer = restore_scorer(Architecture.from_dict(stored["architecture"]), weights)
        preprocessing = preprocessing_class(stored["input"]).from_dict(stored["preprocessing"])
        if preprocessing.shape != scorer.architecture.input_shape:
            raise ValueError("its preprocessing does not fit its architecture")
        classes, threshold = Classes.from_dict(stored["classes"]), float(stored["threshold"])
        calibration = Calibration.from_dict(stored["calibration"])
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise model_file.damaged(path, f"({' '.join(str(error).split())[:200]})") from None
    scorer.move_to(device, notice)
    return Classifier(scorer, preprocessing, classes, threshold, calibration)
