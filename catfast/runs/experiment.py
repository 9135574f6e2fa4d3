"""One data set and the models that are compared on it."""

import warnings
from dataclasses import replace

import numpy as np
import torch

from catfast.data.dataset import Dataset, prepare
from catfast.data.disk import DiskPixels
from catfast.data.options import ReadOptions
from catfast.data.protocol import TABLE
from catfast.data.sparse import Features
from catfast.errors import CatfastError, CatfastWarning
from catfast.inference.classifier import Classifier
from catfast.inference.network import scorer_for
from catfast.inference.scorers import TableScorer
from catfast.metrics import Answers
from catfast.models import KINDS
from catfast.models.base import TensorData, as_rows, as_tensor
from catfast.models.kinds import check_inputs, check_settings, default_kinds, kind_named
from catfast.models.settings import Settings
from catfast.options import flag
from catfast.reporting.outcome import Fold, Outcome
from catfast.runs.decisions import (
    can_validate,
    choose_calibration,
    choose_sample,
    choose_threshold,
    positive_share,
)
from catfast.runs.options import FitOptions
from catfast.training import ranks
from catfast.training.checkpoints import Checkpoints
from catfast.training.loop import train_model
from catfast.training.observer import Observer
from catfast.training.records import Trained


def check_models(options: FitOptions) -> None:
    """Refuse what is wrong whatever the data, before it is read."""
    for name in KINDS:
        if name in (options.model or ()):
            check_settings(name, options)
            continue
        for setting in kind_named(name).own_settings:
            if getattr(options, setting) is not None:
                raise CatfastError(f"{flag(setting)} is for the {name} model. Add --model {name}.")


class Experiment:
    """Making one reads and splits the data, and refuses options that do not suit it."""

    def __init__(
        self, options: FitOptions, reading: ReadOptions, device: torch.device, observer: Observer
    ) -> None:
        self.options, self.reading, self.device, self.observer = options, reading, device, observer
        positive = None if options.positive is None else str(options.positive)
        self.dataset = prepare(
            options.data, options.test_data, reading, positive, options.shares, options.seed
        )
        inputs = self.dataset.preprocessing.input_kind
        usual = default_kinds(inputs)
        if inputs == TABLE and options.optimizer == "lbfgs":  # It only spells out lr's default.
            usual = [name for name in usual if kind_named(name).is_linear]
        self.names = list(dict.fromkeys(options.model or usual))
        for name in self.names:
            check_inputs(name, inputs)
            check_settings(name, options)
        self._folds = self.dataset.folds(options.folds, options.seed) if options.folds else ()
        self.dataset = replace(self.dataset, unsplit=None)
        if options.goal and not (options.folds or can_validate(self.dataset)):
            raise CatfastError(
                f"--{options.goal[0]} needs validation data of both classes, and "
                f"{self.dataset.name} has too little. Add examples, or use --folds."
            )
        # All parts at once, so that a fault in the test data shows before training.
        self.features = self.dataset.features(self.dataset.preprocessing, reading)
        is_direct = not all(kind_named(name).is_pretrained for name in self.names)
        streams = isinstance(self.features["train"], DiskPixels)
        if options.optimizer == "lbfgs" and is_direct and streams:
            raise CatfastError(
                f"lbfgs needs all the pictures of {self.dataset.name} in memory. Raise "
                "--memory-budget, or use --optimizer adam."
            )

    def train(self, checkpoints: Checkpoints) -> dict[str, Outcome]:
        # A backbone that cannot be loaded should not come to light after a long training.
        order = sorted(self.names, key=lambda name: not kind_named(name).is_pretrained)
        folds = self._cross_validate(order, checkpoints)
        dataset, features, reading = self.dataset, self.features, self.reading
        outcomes = {
            name: self._outcome(name, dataset, features, reading, checkpoints, folds[name])[0]
            for name in order
        }
        return {name: outcomes[name] for name in self.names}

    def _cross_validate(self, names: list[str], checkpoints: Checkpoints) -> dict[str, list[Fold]]:
        folds: dict[str, list[Fold]] = {name: [] for name in names}
        # What there is to say of the data is said once, of the whole.
        quiet = replace(self.reading, notice=lambda _: None)
        for number, fold in enumerate(self._folds, 1):
            self.observer.fold_started(number, self.options.folds or 0)
            checkpoints.fold = number
            features = fold.features(fold.preprocessing, quiet)
            for name in names:
                outcome, logits = self._outcome(name, fold, features, quiet, checkpoints, [])
                folds[name].append(Fold(fold.rows["test"], outcome.answers["test"], logits["test"]))
            self.observer.fold_finished()
        checkpoints.fold = None
        return folds

    def _outcome(
        self,
        name: str,
        dataset: Dataset,
        features: dict[str, Features],
        reading: ReadOptions,
        checkpoints: Checkpoints,
        folds: list[Fold],
    ) -> tuple[Outcome, dict[str, np.ndarray]]:
        """Also returns the uncalibrated logits."""
        preprocessing = dataset.preprocessing
        if side := kind_named(name).photo_side:
            preprocessing = preprocessing.enlarged(side, dataset.parts["train"], reading)
        if preprocessing is not dataset.preprocessing:
            features = dataset.features(preprocessing, reading)
        trained = self._train(name, dataset, features, checkpoints)
        scorer = scorer_for(trained.module.to(self.device))
        # A table's models are quick and, together, learn little by heart, so they can check the
        # labels that they were trained on.
        runs_on_train = isinstance(scorer, TableScorer) or not can_validate(dataset)
        logits = {
            part: np.concatenate(ranks.in_shares(scorer.logits, features[part]))
            for part in features
            if part != "train" or runs_on_train
        }
        trained.module.cpu()
        if not all(np.isfinite(values).all() for values in logits.values()):
            raise CatfastError(f"The {name} model's answers are not finite. Try a smaller --lr.")

        recipe, share, options = trained.recipe, positive_share(dataset), self.options
        sample = choose_sample(recipe, dataset, logits, folds, options)
        calibration = choose_calibration(recipe, sample, share, options)
        threshold = choose_threshold(recipe, sample, calibration, share, options, reading.notice)
        classifier = Classifier(scorer, preprocessing, dataset.classes, threshold, calibration)
        answers = {
            part: Answers.at(threshold, dataset.targets[part], calibration(z), dataset.groups[part])
            for part, z in logits.items()
        }
        return Outcome(classifier, trained, answers, folds, sample.source), logits

    def _train(
        self, name: str, dataset: Dataset, features: dict[str, Features], checkpoints: Checkpoints
    ) -> Trained:
        roles = dataset.preprocessing.roles()
        parts = {
            part: TensorData(as_rows(features[part]), as_tensor(targets), roles)
            for part, targets in dataset.targets.items()
        }
        train, settings = parts["train"], self.options.only(Settings)
        validation = parts.get("validation", TensorData(train.inputs[:0], train.labels[:0], roles))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CatfastWarning)
            trained = train_model(
                name, train, validation, settings, self.device, self.observer, checkpoints
            )
        for warning in caught:
            self.reading.notice(str(warning.message))
        return trained
