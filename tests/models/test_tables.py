"""The mlp, and the curves of lr."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import catfast
from catfast.data.sparse import SparseRows
from catfast.inference.network import scorer_for
from catfast.models.base import TensorData
from catfast.models.prediction import predict_logits
from catfast.models.survey import survey
from tests.data.samples import messages
from tests.models.test_models import BENT, MLP, random_model
from tests.training.examples import rules, table, train

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")


def auc(trained, examples):
    return roc_auc_score(examples.labels, predict_logits(trained.module, examples.inputs))


def peer_auc(peer, seen, unseen):
    logits = peer.fit(seen.inputs.numpy(), seen.labels).decision_function(unseen.inputs.numpy())
    return roc_auc_score(unseen.labels, logits)


def curves(saved, values):
    """As docs/model-format.md has them: (curves each, N) for each column of the values."""
    levels = saved["starts"] + np.pad(saved["rises"].cumsum(2), ((0, 0), (0, 0), (1, 0)))
    columns = zip(values.T, saved["knots"], levels, strict=True)
    return np.array([[np.interp(x, knots, each) for each in own] for x, knots, own in columns])


def lr_formula(saved, rows):
    rows = rows.copy()
    rows[:, saved["columns"]] = curves(saved, rows[:, saved["columns"]])[:, 0].T
    return (rows - saved["centre"]) @ saved["linear.weight"][0] + saved["linear.bias"]


def mlp_formula(saved, rows):
    score = rows @ saved["score_weight"]
    heights, logits = curves(saved, np.column_stack([rows[:, saved["columns"]], score])), []
    for member, gain in enumerate(saved["score_gain"]):
        units = heights[:, member]
        for layer in range(3):
            units = units.clip(min=0) if layer else units
            units = saved[f"weight{layer}"][member] @ units + saved[f"bias{layer}"][member]
        logits.append(units[0] + gain * score)
    return np.mean(logits, axis=0)


@pytest.mark.parametrize(("architecture", "formula"), [(BENT, lr_formula), (MLP, mlp_formula)])
def test_numpy_and_torch_compute_what_the_saved_tensors_stand_for(architecture, formula):
    module, rows = random_model(architecture), table(600, 7).inputs
    scorer = scorer_for(module)
    expected = formula(scorer.weights, rows.numpy())
    np.testing.assert_allclose(scorer.logits(rows.numpy()), expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(predict_logits(module, rows), expected, rtol=1e-4, atol=1e-4)
    assert scorer.logits(rows.numpy()[:0]).shape == (0,)


@pytest.mark.parametrize(
    "change", [{"columns": np.array([0, 7])}, {"columns": np.zeros(2)}, {"knots": np.zeros((2, 3))}]
)
def test_curves_that_do_not_fit_are_refused(change):
    scorer = scorer_for(random_model(BENT))
    with pytest.raises(ValueError, match="do not fit"):
        replace(scorer, weights=scorer.weights | change)


@pytest.fixture(scope="module")
def trained():
    return {kind: train(kind, rules(1500)) for kind in ("lr", "mlp")}


def test_the_mlp_finds_thresholds_and_interactions_as_boosting_does(trained):
    seen, unseen = rules(1500), rules(3000, seed=1)
    boosting = peer_auc(HistGradientBoostingClassifier(), seen, unseen)
    assert auc(trained["mlp"], unseen) > boosting - 0.015 > auc(trained["lr"], unseen)
    assert auc(trained["lr"], unseen) > peer_auc(LogisticRegression(), seen, unseen) + 0.05


def test_the_mlp_reads_the_columns_that_matter_among_many():
    def wide(count, seed):
        examples = table(count, 3, seed)
        noise = np.random.default_rng(seed).normal(size=(count, 1000)).astype("f4")
        return examples._replace(inputs=torch.cat([torch.tensor(noise), examples.inputs], 1))

    seen, unseen = wide(400, 0), wide(1000, 1)
    found = train("mlp", seen)
    assert {1000, 1002} < set(found.module.columns.tolist())
    assert auc(found, unseen) > peer_auc(LogisticRegression(), seen, unseen) + 0.1


def test_lr_bends_only_what_is_not_straight_and_its_weights_keep_their_meaning(trained):
    saved, rows = scorer_for(trained["lr"].module).weights, rules(1500).inputs.numpy()
    assert saved["columns"].tolist() == [0, 1]
    np.testing.assert_allclose(curves(saved, rows[:, :2]).std(2), 1, atol=0.01)
    np.testing.assert_allclose(curves(saved, np.zeros((1, 2))), 0, atol=1e-5)
    assert saved["linear.weight"][0, 0] > 0.5


def test_on_straight_data_lr_is_scikit_learns():
    examples = table(2000)
    expected = LogisticRegression(tol=1e-8).fit(examples.inputs, examples.labels).coef_[0]
    module = train("lr", examples).module
    assert not module.architecture.widths
    np.testing.assert_allclose(module.input_weights(), expected, atol=2e-3)


def test_a_column_that_is_both_read_and_scored_gets_the_evidence_of_both():
    scorer, rows = scorer_for(random_model(MLP)), table(50, 7).inputs.numpy()
    change = scorer.logits(rows) - scorer.logits(0 * rows[:1])
    np.testing.assert_allclose(scorer.evidence(rows, np.ones(50, bool)).sum(1), change, atol=1e-4)


@pytest.mark.parametrize("kind", ["lr", "mlp"])
def test_evidence_adds_up_to_the_logit_whether_rows_are_dense_or_sparse(trained, kind):
    scorer, rows = scorer_for(trained[kind].module), rules(300, seed=1).inputs.numpy()
    rows[np.abs(rows) < 0.3] = 0
    is_positive, sparse = np.arange(300) % 2 == 0, SparseRows(csr_array(rows))
    evidence, logits = scorer.evidence(rows, is_positive), scorer.logits(rows)
    change = (logits - scorer.logits(0 * rows[:1])) * np.where(is_positive, 1, -1)
    np.testing.assert_allclose(evidence.sum(1), change, atol=1e-4)
    assert np.abs(evidence[:, :2]).mean() > 5 * np.abs(evidence[:, 4:]).mean()
    np.testing.assert_allclose(scorer.logits(sparse), logits, atol=1e-5)
    found = scorer.evidence(sparse, is_positive).matrix.toarray()
    np.testing.assert_allclose(found, evidence, atol=1e-5)


def test_a_common_value_takes_one_knot_and_a_mark_is_one_piece():
    values = torch.arange(1000.0)
    columns = torch.stack([(values - 949).relu(), values % 2, 0 * values], 1)
    mostly_zero, mark, constant = survey(TensorData(columns, values.long() % 2), 3).knots()
    assert (mostly_zero[0], mostly_zero[-1]) == (0, 50)
    assert len(set(mostly_zero)) > 12
    assert (mark.tolist(), constant.tolist()) == ([0] + [1] * 16, [0] * 17)


@pytest.mark.parametrize("kind", ["lr", "mlp"])
@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ([[0.0], [1.0]], [0, 1]),
        ([[0.0, 0.0]] * 5, [0, 1, 0, 1, 1]),
        ([[1e6], [-1e6], [0.0], [1e-30], [1.0]], [0, 0, 1, 0, 0]),
    ],
    ids=["two rows", "constant", "wild"],
)
def test_degenerate_tables_get_finite_answers(kind, rows, labels):
    examples = TensorData(torch.tensor(rows), torch.tensor(labels))
    scorer = scorer_for(train(kind, examples, epochs=20).module)
    assert np.isfinite(scorer.logits(np.full((1, len(rows[0])), 1e6, "f4"))).all()


def orders(count, seed):
    """Words and a number each tell half."""
    notes, kinds = messages(count)
    amounts = np.random.default_rng(seed).normal(size=count).round(2)
    return {"note": notes, "amount": amounts, "y": np.equal(kinds, "spam") ^ (amounts > 0.5)}


def test_the_mlp_joins_text_and_numbers_and_says_so_without_torch(tmp_path):
    run = catfast.fit(pa.table(orders(800, 0)), label="y", device="cpu", out=tmp_path)
    scores = {name: each["test"] for name, each in run.metrics["models"].items()}
    assert (list(scores), run.metrics["best"]) == (["lr", "mlp"], "mlp")
    assert scores["mlp"]["roc_auc"] > 0.95 > scores["lr"]["roc_auc"]
    program = """
import catfast, sys
print(*catfast.load(sys.argv[1]).reasons({"note": ["a prize"], "amount": [-1]})[0], *sys.modules)
"""
    said = subprocess.check_output([sys.executable, "-c", program, tmp_path / "mlp.safetensors"])
    assert said.decode().startswith("note has “prize”")
    assert b"torch" not in said.split()


def test_on_text_alone_the_mlp_is_level_with_lr():
    notes, kinds = messages(400)
    flipped = np.equal(kinds, "spam") ^ (np.arange(400) % 11 == 0)
    models = catfast.fit(pa.table({"note": notes, "y": flipped}), label="y", device="cpu").metrics
    lr, mlp = (models["models"][name]["test"]["roc_auc"] for name in ("lr", "mlp"))
    assert mlp == pytest.approx(lr, abs=0.005)


def test_asking_for_lbfgs_leaves_the_mlp_out():
    rows, labels, _ = table(60)
    run = catfast.fit((rows.numpy(), labels.numpy()), optimizer="lbfgs", device="cpu")
    assert list(run.models) == ["lr"]
