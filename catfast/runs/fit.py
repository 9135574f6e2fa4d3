"""A whole run: read the data, train the models, score them and write the results."""

import json
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from catfast.data.options import ReadOptions
from catfast.data.protocol import Reason
from catfast.errors import once_each
from catfast.inference.classifier import Classifier, load
from catfast.inference.devices import choose_device
from catfast.options import takes
from catfast.reporting.outcome import Outcome
from catfast.reporting.predictions import predictions_csv
from catfast.reporting.results import best_model, run_facts, run_results
from catfast.runs.experiment import Experiment, check_models
from catfast.runs.folder import claim, write_run
from catfast.runs.options import NEW_FOLDER, FitOptions
from catfast.runs.resuming import (
    ResumeState,
    experiment_like,
    identity,
    read_resume_state,
    require_same,
)
from catfast.training import ranks
from catfast.training.checkpoints import Checkpoints
from catfast.training.observer import Observer


@dataclass(frozen=True)
class Run:
    models: dict[str, Classifier]
    metrics: dict[str, Any] = field(repr=False)
    """What metrics.json holds."""
    folder: Path | None

    @property
    def best(self) -> Classifier:
        """The model with the lowest loss over the folds or else on the validation data."""
        return self.models[best_model(self.metrics["models"])]

    def predict_proba(self, inputs: Any, **reading: Any) -> np.ndarray:
        return self.best.predict_proba(inputs, **reading)

    def predict(self, inputs: Any, threshold: float | None = None, **reading: Any) -> np.ndarray:
        return self.best.predict(inputs, threshold, **reading)

    def reasons(
        self, inputs: Any, threshold: float | None = None, **reading: Any
    ) -> list[list[Reason]]:
        return self.best.reasons(inputs, threshold, **reading)


@takes(FitOptions)
def fit(options: FitOptions) -> Run:
    """Train and compare models. The arguments are the train command's options.

    `data` and `test_data` may also be a DataFrame or a tuple of inputs and labels. Files are
    written only if `out` names a folder. With `distributed`, all the processes that torchrun
    started call this together.
    """
    check_models(options)
    observer, notices = options.observer or Observer(), list[str]()
    reading = options.only(ReadOptions, notice=once_each(observer.notice, said=notices))
    device = choose_device(str(options.device), reading.notice)
    with ExitStack() as stack:
        if options.distributed:
            device = stack.enter_context(ranks.joined(device))
        folder = None
        if options.out is not None:
            place = None if options.out is NEW_FOLDER else Path(options.out).expanduser()
            claimed = claim(place, options.overwrite, options.resume)
            folder = ranks.by_first(lambda: stack.enter_context(claimed))
        resumed = ResumeState()
        if options.resume and folder:
            resumed = ranks.by_first(lambda: read_resume_state(folder))
        experiment = experiment_like(resumed, options, reading, device, observer)
        return _run(experiment, folder, resumed, notices)


def _run(
    experiment: Experiment, folder: Path | None, resumed: ResumeState, notices: list[str]
) -> Run:
    options, observer, run = experiment.options, experiment.observer, identity(experiment)
    if options.resume and folder:
        resumed = require_same(resumed, folder, run, options.overwrite)
        observer.notice(resumed.summary(folder))
    facts = run_facts(experiment.dataset, experiment.device, options.seed, run)
    observer.run_started(dict(facts))
    if resumed.metrics and folder:
        names = experiment.names if ranks.is_first() else []
        return Run({n: load(folder / f"{n}.safetensors") for n in names}, resumed.metrics, folder)

    checkpoints = Checkpoints(folder if ranks.is_first() else None, run, resumed.snapshots)
    with checkpoints.signals.handled(bool(folder)), checkpoints.guarding(observer.notice):
        outcomes = experiment.train(checkpoints)
        results = run_results(facts, experiment.dataset, outcomes, options.tunes_threshold, notices)
        metrics: dict[str, Any] = dict(results)
        if folder:
            # A kill between two of the files must leave a run to resume.
            ranks.by_first(checkpoints.write)
            ranks.by_first(lambda: write_run(folder, _files(experiment, outcomes, metrics)))
    return Run({name: outcome.classifier for name, outcome in outcomes.items()}, metrics, folder)


def _files(
    experiment: Experiment, outcomes: dict[str, Outcome], metrics: dict[str, Any]
) -> dict[str, bytes]:
    from catfast.reporting.report import render_report

    report = render_report(experiment.dataset, outcomes, metrics)
    predictions = predictions_csv(experiment.dataset, outcomes)
    return {
        **{f"{name}.safetensors": o.classifier.to_bytes() for name, o in outcomes.items()},
        "report.html": report.encode(errors="replace"),
        "predictions.csv": predictions.encode(errors="surrogateescape"),
        "metrics.json": json.dumps(metrics, indent=2).encode() + b"\n",
    }
