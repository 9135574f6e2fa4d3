"""Whole commands, start-up included, against the scripts that a user would write instead."""

import subprocess
import sys

import numpy as np
import pyarrow
import pyarrow.csv
import pytest

import catfast
from tests.data.samples import pictures, scene

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")

TRAIN_WITH_SCIKIT_LEARN = """
import pickle, sys, pandas
from sklearn import compose, impute, linear_model, metrics, model_selection, pipeline, preprocessing
x = pandas.read_csv(sys.argv[1], engine="pyarrow")
y = x.pop("y")
numbers = pipeline.make_pipeline(
    impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler()
)
coding = compose.make_column_transformer(
    (numbers, list(x.select_dtypes("number"))),
    remainder=preprocessing.OneHotEncoder(handle_unknown="ignore"),
)
x, x_test, y, y_test = model_selection.train_test_split(
    x, y, train_size=0.72, test_size=0.2, stratify=y, random_state=0
)
model = pipeline.make_pipeline(coding, linear_model.LogisticRegression()).fit(x, y)
print(metrics.roc_auc_score(y_test, model.predict_proba(x_test)[:, 1]))
pickle.dump(model, open(sys.argv[2], "wb"))
"""
PREDICT_WITH_SCIKIT_LEARN = """
import pickle, sys, numpy, pandas
model = pickle.load(open(sys.argv[2], "rb"))
p = model.predict_proba(pandas.read_csv(sys.argv[1], engine="pyarrow"))[:, 1]
answers = pandas.DataFrame({"probability": p, "label": numpy.where(p > 0.5, "yes", "no")})
answers.to_csv(sys.stdout, index_label="input")
"""


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, capture_output=True, check=True).stdout


def write_table(path, rows, numbers):
    """Columns of numbers, with some blanks, and five of categories."""
    random = np.random.default_rng(0)
    x = random.normal(size=(numbers, rows)).round(4)
    codes = random.integers(0, 6, (5, rows))
    score = x[:4].sum(axis=0) + (codes[0] - 2.5) / 2 + random.logistic(size=rows)
    names = np.array(["north", "south", "east", "west", "centre", "abroad"])
    columns = {f"x{i}": pyarrow.array(column, mask=column > 2.5) for i, column in enumerate(x)}
    columns |= {f"c{i}": names[column] for i, column in enumerate(codes)}
    pyarrow.csv.write_csv(pyarrow.table(columns | {"y": np.where(score > 0, "yes", "no")}), path)
    return path


def test_help(compare):
    candidates = {"catfast": python("-m", "catfast.train", "--help"), "Python": python("-c", "")}
    assert b"--data" in candidates["catfast"]()
    compare("train --help, beside an empty script", candidates, rounds=5, warm_up=False)


def test_one_photo(compare, tmp_path):
    catfast.fit(pictures(side=64), "cnn", epochs=1, device="cpu", out=tmp_path)
    scene(4032, 3024).save(tmp_path / "a.jpg")
    candidates = {
        "catfast": python(
            "-m", "catfast.predict", tmp_path / "cnn.safetensors", tmp_path / "a.jpg"
        ),
        "import torch": python("-c", "import torch"),
    }
    assert candidates["catfast"]().count(b"\n") == 2
    compare("predict one 12-megapixel photo", candidates, rounds=3, warm_up=False)


@pytest.mark.parametrize("command", [pytest.param("train", marks=pytest.mark.long), "predict"])
@pytest.mark.parametrize(
    ("rows", "numbers"),
    [
        (5_000, 20),
        pytest.param(1_000_000, 20, marks=pytest.mark.long),
        pytest.param(2_000, 5_000, marks=pytest.mark.long),
    ],
)
def test_table(compare, tmp_path, rows, numbers, command):
    pytest.importorskip("pandas")
    table, pickled = write_table(tmp_path / "a.csv", rows, numbers), tmp_path / "model.pickle"
    options = ("--data", table, "--label", "y", "--device", "cpu", "--out", tmp_path, "--overwrite")
    ours = python("-m", "catfast.train", *options)
    theirs = python("-c", TRAIN_WITH_SCIKIT_LEARN, table, pickled)
    roc_auc = float(ours().partition(b"ROC AUC")[2].split()[0])
    assert roc_auc > float(theirs()) - 2 / rows**0.5  # The two draw different test rows.
    if command == "predict":
        ours = python("-m", "catfast.predict", tmp_path / "lr.safetensors", table)
        theirs = python("-c", PREDICT_WITH_SCIKIT_LEARN, table, pickled)
        assert ours().count(b"\n") == theirs().count(b"\n") == rows + 1
    work = f"{command} on a CSV file of {rows:,} x {numbers + 5:,}"
    candidates = {"catfast": ours, "pandas + scikit-learn": theirs}
    compare(work, candidates, rounds=3 if rows * numbers < 10**6 else 2, warm_up=False)
