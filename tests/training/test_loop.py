import math
import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as reference_loss

from catfast.errors import CatfastError, CatfastWarning
from catfast.models.base import TensorData
from catfast.models.prediction import predict_logits
from catfast.models.settings import Settings
from catfast.training.loop import train_model
from catfast.training.observer import Observer
from tests.training.examples import accuracy, patches, stripes, table, train, weights


def test_six_points_give_the_textbook_weights():
    points = torch.tensor([(1.0, 2), (2, 3), (3, 4), (4, 4), (5, 3), (6, 2)])
    labels = torch.tensor([0, 0, 0, 1, 1, 1])
    trained = train("lr", TensorData(points, labels), optimizer="sgd", lr=0.01, epochs=2000)

    model = trained.module
    assert model.input_weights().tolist() == pytest.approx([1.9991, -1.6062], abs=1e-4)
    assert model.linear.bias.item() == pytest.approx(-0.8532, abs=1e-4)
    assert model(points, labels).item() == pytest.approx(0.1579, abs=1e-4)
    assert model(torch.tensor([[5.0, 5.0]])).sigmoid().item() == pytest.approx(0.7524, abs=1e-4)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("shape", [(16, 16, 3), (13, 21, 1)])
def test_the_cnn_learns_shapes_wherever_they_are(optimizer, shape):
    trained = train("cnn", stripes(shape=shape), optimizer=optimizer, epochs=30)
    assert accuracy(trained, stripes(200, shape, seed=1)) > 0.95


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "lbfgs"])
def test_logistic_regression_learns_pictures(optimizer):
    trained = train("lr", patches(), optimizer=optimizer)
    assert accuracy(trained, patches(200, seed=1)) > 0.95


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 3), (1, 40, 1), (5, 4, 3), (130, 129, 1)])
@pytest.mark.parametrize("kind", ["lr", "cnn"])
def test_two_pictures_of_any_size_train(kind, shape):
    examples = patches(2, shape)
    trained = train(kind, examples, epochs=2)
    assert predict_logits(trained.module, examples.inputs).isfinite().tolist() == [True, True]


@pytest.mark.parametrize("kind", ["lr", "cnn"])
def test_the_seed_alone_decides_the_weights(kind):
    examples = stripes(100)
    first = train(kind, examples, epochs=2, seed=7)
    torch.rand(3)
    watched = train_model(kind, examples, stripes(8, seed=1), Settings(epochs=2, seed=7))
    assert torch.equal(weights(first.module), weights(watched.module))
    assert not torch.equal(weights(first.module), weights(train(kind, examples, epochs=2).module))


@pytest.mark.parametrize("kind", ["lr", "cnn"])
def test_the_resolved_settings_repeat_the_run(kind):
    examples = stripes(100)
    first = train(kind, examples, epochs=2)
    assert None not in (first.settings.batch_size, first.settings.lr, first.settings.optimizer)
    again = train_model(kind, examples, examples, first.settings)
    assert torch.equal(weights(first.module), weights(again.module))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_callers_data_and_random_state_are_left_alone(mode):
    examples, state = stripes(), torch.get_rng_state()
    with mode():
        trained = train("cnn", examples, epochs=1)
    assert torch.equal(state, torch.get_rng_state())
    assert all(map(torch.equal, examples[:2], stripes()))
    assert not trained.module.training


@pytest.mark.parametrize(("kind", "optimizer"), [("lr", "adam"), ("lr", "lbfgs"), ("cnn", "adam")])
def test_a_rare_class_of_pictures_is_found_as_often_as_the_common_one(kind, optimizer):
    count, epochs = (5000, 3) if kind == "cnn" else (1000, 15)  # It learns 100 pictures by heart.
    trained = train(
        kind, patches(count, positives=0.1, lift=12), optimizer=optimizer, epochs=epochs
    )
    recalls = [accuracy(trained, patches(300, positives=p, seed=1, lift=12)) for p in (0, 1)]
    assert min(recalls) > 0.55


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "lbfgs"])
def test_a_tables_probabilities_add_up_to_its_positives(optimizer):
    examples = table()
    logits = predict_logits(train("lr", examples, optimizer=optimizer).module, examples.inputs)
    assert (logits.sigmoid() - examples.labels).mean().abs() < 0.01


def test_tables_are_fitted_to_the_minimum_of_the_regularised_loss():
    rows, labels, _ = examples = table()
    trained = train("lr", examples)
    assert (trained.settings.optimizer, trained.settings.lr) == ("lbfgs", None)

    linear = trained.module.linear
    loss = reference_loss(trained.module(rows), labels.float())
    assert trained.history[-1].train_loss == pytest.approx(loss.item())
    (loss + linear.weight.square().sum() / (2 * len(rows))).backward()
    assert max(linear.weight.grad.abs().max(), linear.bias.grad.abs().max()) < 1e-4


def test_too_few_iterations_are_warned_of():
    with pytest.warns(CatfastWarning, match="not converged after 1 iterations"):
        train("lr", table(), epochs=1)


def test_progress_is_reported_and_kept():
    validation, observer = table(50, seed=1), mock.Mock(Observer)
    settings = Settings(epochs=103, batch_size=150, optimizer="adam")
    trained = train_model("lr", table(), validation, settings, "cpu", observer)

    assert observer.mock_calls == [
        mock.call.model_started("lr", trained.module),
        *map(mock.call.progress, trained.history),
        mock.call.model_finished(),
    ]
    first, *_, last = trained.history
    assert (last.epoch, last.step, last.steps) == (103, 309, 309)
    assert last.train_loss < first.train_loss < math.log(2)
    logits = predict_logits(trained.module, validation.inputs)
    assert last.validation_loss == pytest.approx(reference_loss(logits, validation.labels.float()))


def test_the_validation_loss_of_pictures_weighs_the_classes_equally():
    validation = patches(20, positives=0.2, seed=1)
    trained = train_model("lr", patches(), validation, Settings(epochs=3))
    logits = predict_logits(trained.module, validation.inputs)
    expected = reference_loss(logits, validation.labels.float(), 0.625 + 1.875 * validation.labels)
    assert trained.history[-1].validation_loss == pytest.approx(expected)


@pytest.mark.parametrize("epochs", [1, 5])
def test_divergence_stops_the_run_with_advice(epochs):
    rows, labels, _ = table(20)
    with pytest.raises(CatfastError, match=r"diverged.*smaller --lr"):
        train("lr", TensorData(rows * 1e20, labels), optimizer="sgd", lr=1e30, epochs=epochs)


@pytest.mark.parametrize(
    ("kind", "examples", "settings", "message"),
    [
        ("svm", table(), {}, "--model must be one of"),
        ("cnn", table(), {}, "needs pictures"),
        ("pretrained", table(), {}, "needs pictures"),
        ("cnn", patches(), {"optimizer": "lbfgs"}, "lbfgs cannot train the cnn"),
        ("cnn", patches(), {"batch_size": 1}, "2 or more"),
        ("lr", patches(positives=1), {}, "one class only"),
        ("lr", patches(positives=0), {}, "one class only"),
        ("lr", TensorData(table().inputs.log(), table().labels), {}, "NaN"),
        ("lr", table(), {"epochs": 0}, "--epochs"),
        ("lr", table(), {"batch_size": 2.5}, "--batch-size"),
        ("lr", table(), {"lr": math.nan}, "--lr"),
        ("lr", table(), {"lr": 0}, "--lr"),
        ("lr", table(), {"lr": 1e300}, "--lr"),
        ("lr", table(), {"optimizer": "newton"}, "--optimizer"),
        ("lr", table(), {"seed": -1}, "--seed"),
    ],
)
def test_mistakes_are_named(kind, examples, settings, message):
    with pytest.raises(CatfastError, match=message):
        train(kind, examples, **settings)


def test_training_imports_nothing_slow():
    script = """
import sys
from tests.training.examples import stripes, train
for kind in ("lr", "cnn"):
    for optimizer in ("adam", "sgd"):
        train(kind, stripes(), optimizer=optimizer, epochs=1)
print(*{"torch._dynamo", "sympy", "sklearn", "scipy", "timm"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, ""), result.stderr
