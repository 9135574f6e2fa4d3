"""A whole run: read the data, train the models, score them and write the results."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from catfast.classifier import Classifier, load
from catfast.data.budget import Budget
from catfast.data.dataset import Dataset, prepare
from catfast.data.disk import DiskPixels, Pixels
from catfast.data.folders import USUAL_SIDE
from catfast.data.options import ReadOptions
from catfast.data.pictures import ImagePreprocessing, Pictures
from catfast.errors import CatfastError, CatfastWarning
from catfast.inference.devices import choose_device
from catfast.inference.linear import LinearScorer
from catfast.inference.network import NetworkScorer, as_inputs, as_tensor
from catfast.models import Kind
from catfast.ops.info import kernels_in_use
from catfast.reporting.metrics import sigmoid, threshold_for
from catfast.reporting.results import Outcome, data_facts, model_results, scored_part
from catfast.training import output, ranks
from catfast.training.checkpoints import Checkpoints
from catfast.training.choices import check_goal, check_kinds, check_shares
from catfast.training.loop import Examples, train_model
from catfast.training.observer import Observer
from catfast.training.recipe import check_choices
from catfast.training.resuming import Earlier, find_earlier, identity
from catfast.training.settings import Settings

if TYPE_CHECKING:
    from catfast.data.sources import Preprocessing

_BACKBONE_SIDE = 224
NEW_FOLDER = object()
"""As `out`: a new folder under runs/."""


@dataclass(frozen=True)
class Run:
    models: dict[str, Classifier]
    metrics: dict[str, Any] = field(repr=False)
    """What metrics.json holds."""
    folder: Path | None

    @property
    def best(self) -> Classifier:
        """The model with the lowest loss on the validation data; without any, the last."""

        def loss(name: str) -> float:
            return (self.metrics["models"][name]["validation"] or {"loss": 0})["loss"]

        return self.models[min(reversed(self.models), key=loss)]

    def predict_proba(self, inputs: Any, **reading: Any) -> np.ndarray:
        return self.best.predict_proba(inputs, **reading)

    def predict(self, inputs: Any, threshold: float | None = None, **reading: Any) -> np.ndarray:
        return self.best.predict(inputs, threshold, **reading)


def fit(
    data: Any = "demo",
    model: str | Sequence[str] | None = None,
    *,
    test_data: Any = None,
    label: str | int | None = None,
    positive: object = None,
    device: str | torch.device = "auto",
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    optimizer: str | None = None,
    seed: int = 0,
    augment: bool = True,
    backbone: str | None = None,
    image_size: int | None = None,
    memory_budget: int | str | None = None,
    precision: float | None = None,
    recall: float | None = None,
    test_size: float = 0.2,
    validation_size: float | None = None,
    out: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    distributed: bool = False,
    observer: Observer | None = None,
    **reading: Any,
) -> Run:
    """Train and compare models. The arguments are the train command's options.

    `data` and `test_data` may also be a DataFrame or a tuple of inputs and labels. `reading` takes
    the table options of `ReadOptions`. Files are written only if `out` names a folder. With
    `distributed`, all the processes that torchrun started call this together.
    """
    observer = observer or Observer()
    notices: list[str] = []

    def notify(message: str) -> None:
        if message not in notices:
            notices.append(message)
            observer.notice(message)

    settings = Settings(epochs, batch_size, lr, optimizer, seed, augment, backbone)
    kinds = check_kinds(model, settings)
    goal = check_goal(precision, recall)
    if validation_size is None:
        validation_size = 0.2 if goal else 0.1
    shares = check_shares(test=test_size, validation=validation_size)
    size = None if image_size is None else (image_size, image_size)
    budget = Budget(memory_budget, notify)
    options = ReadOptions(
        label=label, image_size=size, memory_budget=budget, notify=notify, **reading
    )
    chosen = choose_device(str(device), notify)

    if resume and out is None:
        raise CatfastError("To resume, name the run's folder with `out`.")

    with ExitStack() as stack:
        if distributed:
            chosen = stack.enter_context(ranks.joined(chosen))
        folder = None
        if out is not None:
            place = None if out is NEW_FOLDER else Path(out).expanduser()
            folder = ranks.by_first(
                lambda: stack.enter_context(output.claim(place, overwrite, resume))
            )
        positive = None if positive is None else str(positive)
        dataset = prepare(data, test_data, options, positive=positive, shares=shares, seed=seed)
        shape = dataset.preprocessing.shape
        kinds = kinds or (["lr"] if len(shape) == 1 else ["lr", "cnn"])
        for kind in kinds:
            check_choices(kind, shape, settings)
        if goal and not 0 < np.sum(dataset.targets.get("validation", 0)) < dataset.count(
            "validation"
        ):
            raise CatfastError(
                f"--{goal[0]} needs validation data of both classes, and {dataset.name} has too "
                "little. Add examples, or leave the option out."
            )
        features = _features(dataset, dataset.preprocessing, options)
        if optimizer == "lbfgs" and "lr" in kinds and isinstance(features["train"], DiskPixels):
            raise CatfastError(
                f"lbfgs needs all the pictures of {dataset.name} in memory. Raise "
                "--memory-budget, or use --optimizer adam."
            )
        choices = {"model": kinds, **asdict(settings), "precision": precision, "recall": recall}
        run = identity(
            choices | {"device": chosen.type, "ranks": ranks.count()}, features, dataset.targets
        )
        metrics: dict[str, Any] = {
            "device": str(chosen),
            "kernels": kernels_in_use(chosen),
            "seed": seed,
            "data": data_facts(dataset),
            "run": run,
        }
        earlier = Earlier()
        if resume and folder:
            earlier = ranks.by_first(lambda: find_earlier(folder, run, overwrite))
            observer.notice(earlier.summary(folder))
        observer.run_started(metrics)
        if earlier.metrics and folder:
            saved = {
                str(kind): folder / f"{kind}.safetensors" for kind in kinds if ranks.is_first()
            }
            return Run({kind: load(path) for kind, path in saved.items()}, earlier.metrics, folder)

        checkpoints = Checkpoints(folder if ranks.is_first() else None, run, earlier.snapshots)
        if folder:
            stack.enter_context(checkpoints.signals.handled())
        stack.enter_context(checkpoints.guarding(observer.notice))
        trained = {
            kind: _train(
                kind, dataset, features, settings, chosen, goal, options, observer, checkpoints
            )
            # A backbone that cannot be loaded should not come to light after a long training.
            for kind in sorted(kinds, key=lambda kind: kind != "pretrained")
        }
        outcomes = {str(kind): trained[kind] for kind in kinds}
        metrics |= model_results(dataset, outcomes) | {"notices": notices}
        if folder:
            # A kill between two of the files must leave a run to resume.
            ranks.by_first(checkpoints.write)
            ranks.by_first(lambda: output.write_run(folder, _files(dataset, outcomes, metrics)))
    return Run({name: outcome.classifier for name, outcome in outcomes.items()}, metrics, folder)


def _features(
    dataset: Dataset, preprocessing: "Preprocessing", options: ReadOptions
) -> dict[str, Pixels]:
    """All parts at once, so that a fault in the test data shows before training."""
    return {
        part: preprocessing.transform(cast(Any, raw.inputs), options.notify)
        for part, raw in dataset.parts.items()
    }


def _train(
    kind: Kind,
    dataset: Dataset,
    features: dict[str, Pixels],
    settings: Settings,
    device: torch.device,
    goal: tuple[str, float] | None,
    options: ReadOptions,
    observer: Observer,
    checkpoints: Checkpoints,
) -> Outcome:
    preprocessing = _preprocessing_for(kind, dataset, options)
    if preprocessing is not dataset.preprocessing:
        features = _features(dataset, preprocessing, options)
    examples = {
        part: Examples(as_inputs(features[part]), as_tensor(targets))
        for part, targets in dataset.targets.items()
    }
    train = examples["train"]
    with _warnings_as_notices(options.notify):
        trained = train_model(
            kind,
            train,
            examples.get("validation", Examples(train.inputs[:0], train.labels[:0])),
            settings,
            device,
            on_progress=observer.progress,
            on_start=lambda module: observer.model_started(kind, module),
            checkpoints=checkpoints,
        )
        observer.model_finished()
    network = NetworkScorer(trained.architecture.to_dict(), trained.module.to(device))
    is_table = not isinstance(preprocessing, ImagePreprocessing)
    scorer = LinearScorer(network.architecture, network.weights) if is_table else network
    scored = {"validation", scored_part(dataset)}
    logits = {
        part: np.concatenate(ranks.in_shares(scorer.logits, features[part]))
        for part in features
        if part in scored
    }
    trained.module.cpu()
    if not all(np.isfinite(values).all() for values in logits.values()):
        raise CatfastError(f"The {kind} model's answers are not finite. Try a smaller --lr.")
    classifier = Classifier(scorer, preprocessing, dataset.classes)
    if goal:
        probabilities = sigmoid(logits["validation"])
        threshold, reached = threshold_for(dataset.targets["validation"], probabilities, *goal)
        classifier = replace(classifier, threshold=threshold)
        if reached < goal[1]:
            options.notify(
                f"No threshold gives {kind} a {goal[0]} of {goal[1]:g} on the validation data. "
                f"It keeps the one with the highest, {reached:.3f}."
            )
    return Outcome(classifier, trained, logits)


def _preprocessing_for(kind: Kind, dataset: Dataset, options: ReadOptions) -> "Preprocessing":
    """A backbone gets photos read again at its own size, unless they are small anyway."""
    inputs = dataset.parts["train"].inputs
    is_photos = isinstance(inputs, Pictures) and inputs.from_files
    was_reduced = options.image_size is None and dataset.preprocessing.shape[0] == USUAL_SIDE
    if kind == "pretrained" and is_photos and was_reduced:
        return ImagePreprocessing(_BACKBONE_SIDE, _BACKBONE_SIDE, 3)
    return dataset.preprocessing


@contextmanager
def _warnings_as_notices(notify: Callable[[str], None]) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CatfastWarning)
        yield
    for warning in caught:
        notify(str(warning.message))


def _files(
    dataset: Dataset, outcomes: dict[str, Outcome], metrics: dict[str, Any]
) -> dict[str, bytes]:
    from catfast.reporting.report import render_report

    return {
        **{f"{name}.safetensors": o.classifier.to_bytes() for name, o in outcomes.items()},
        "report.html": render_report(dataset, outcomes, metrics).encode(errors="replace"),
        "metrics.json": json.dumps(metrics, indent=2).encode() + b"\n",
    }
