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
TRAIN_ON_TEXT = """
import pickle, sys, pandas
from sklearn import linear_model, metrics, model_selection, pipeline
from sklearn.feature_extraction.text import TfidfVectorizer
table = pandas.read_csv(sys.argv[1], engine="pyarrow")
x, x_test, y, y_test = model_selection.train_test_split(
    table.text, table.y, train_size=0.72, test_size=0.2, stratify=table.y, random_state=0
)
shared = dict(min_df=2, max_features=50_000, sublinear_tf=True, dtype="float32")
terms = pipeline.make_union(
    TfidfVectorizer(ngram_range=(1, 2), **shared),
    TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), **shared),
)
model = pipeline.make_pipeline(terms, linear_model.LogisticRegression(solver="newton-cg"))
print(metrics.roc_auc_score(y_test, model.fit(x, y).predict_proba(x_test)[:, 1]))
pickle.dump(model, open(sys.argv[2], "wb"))
"""
PREDICT_ON_TEXT = PREDICT_WITH_SCIKIT_LEARN.replace('"pyarrow"))', '"pyarrow").text)')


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


def write_texts(path, rows, length):
    """Made-up words at Zipf's frequencies. A few words of a positive text are drawn otherwise."""
    random = np.random.default_rng(0)
    letters = random.zipf(1.2, (50_000, 9)) % 26 + ord("a")
    words = np.array(["".join(map(chr, word[: random.integers(2, 10)])) for word in letters])
    labels = random.random(rows) < 0.2
    texts = []
    for label, count in zip(
        labels, random.integers(length // 3, length * 5 // 3, rows), strict=True
    ):
        shifts = 40 * (random.random(count) < label * length**-0.5)
        texts.append(" ".join(words[(random.zipf(1.2, count) + shifts) % len(words)]))
    pyarrow.csv.write_csv(pyarrow.table({"text": texts, "y": np.where(labels, "yes", "no")}), path)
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
    table = write_table(tmp_path / "a.csv", rows, numbers)
    candidates = commands(command, table, rows, TRAIN_WITH_SCIKIT_LEARN, PREDICT_WITH_SCIKIT_LEARN)
    work = f"{command} on a CSV file of {rows:,} x {numbers + 5:,}"
    compare(work, candidates, rounds=3 if rows * numbers < 10**6 else 2, warm_up=False)


@pytest.mark.long
@pytest.mark.parametrize("command", ["train", "predict"])
@pytest.mark.parametrize(("rows", "words"), [(5_000, 15), (200_000, 15), (2_000, 1_000)])
def test_text(compare, tmp_path, rows, words, command):
    table = write_texts(tmp_path / "a.csv", rows, words)
    candidates = commands(command, table, rows, TRAIN_ON_TEXT, PREDICT_ON_TEXT)
    work = f"{command} on {rows:,} texts of {words:,} words"
    compare(work, candidates, rounds=3 if rows * words < 10**6 else 1, warm_up=False)


def commands(command, table, rows, their_training, their_prediction):
    """Both train a logistic regression, and ours must be as good."""
    pytest.importorskip("pandas")
    folder, pickled = table.parent, table.with_name("model.pickle")
    options = ("--data", table, "--label", "y", "--device", "cpu", "--out", folder, "--overwrite")
    ours = python("-m", "catfast.train", "--model", "lr", *options)
    theirs = python("-c", their_training, table, pickled)
    roc_auc = float(ours().partition(b"ROC AUC")[2].split()[0])
    assert roc_auc > float(theirs()) - 2 / rows**0.5  # The two draw different test rows.
    if command == "predict":
        ours = python("-m", "catfast.predict", folder / "lr.safetensors", table)
        theirs = python("-c", their_prediction, table, pickled)
        assert ours().count(b"\n") == theirs().count(b"\n") == rows + 1
    return {"catfast": ours, "pandas + scikit-learn": theirs}
