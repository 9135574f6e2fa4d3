"""Training on text, dates and many categories, and predicting from messages."""

import csv
import gzip
import io
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import catfast
from catfast.errors import CatfastError
from tests.commands.test_model_file import STORED
from tests.data.samples import messages, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")

NEW = ['"A prize, he said', "lunch; at one,\tor two", "=prize 🎉"]


def fit(columns, **options):
    return catfast.fit(pa.table(columns), label="y", model="lr", device="cpu", **options)


def auc(run, part="test"):
    return run.metrics["models"]["lr"][part]["roc_auc"]


@pytest.fixture(scope="module")
def spam(tmp_path_factory):
    """From a file in which a few messages spilled into a further column."""
    folder = tmp_path_factory.mktemp("spam")
    rows = [[y, text, "" if n % 50 else text] for n, (text, y) in enumerate(zip(*messages()))]  # noqa: B905
    data = write_csv(folder / "spam.csv", [["y", "message", ""], *rows])
    return catfast.fit(data, label="y", model="lr", device="cpu", out=folder / "run")


def answers(command, spam, *words):
    output = command("predict", spam.folder / "lr.safetensors", *words).out
    return [(name, float(p)) for name, p, _ in list(csv.reader(io.StringIO(output)))[1:]]


def test_a_list_of_messages(spam):
    model = catfast.load(spam.folder / "lr.safetensors")
    assert model.predict(NEW).tolist() == ["spam", "ham", "spam"]
    for same in (tuple(NEW), np.array(NEW), {"message": NEW}, [[text] for text in NEW]):
        assert np.array_equal(model.predict_proba(same), spam.predict_proba(NEW))
    assert model.predict(["prize \ud83c", None, "lunch"])[::2].tolist() == ["spam", "ham"]
    assert model.predict([]).tolist() == []
    with pytest.raises(CatfastError, match="put it in a list"):
        model.predict("a prize " * 100)


@pytest.mark.parametrize("form", ["list", "numpy", "pandas", "polars"])
def test_training_on_texts_and_labels(form):
    column = {"list": list, "numpy": np.array}.get(form) or pytest.importorskip(form).Series
    data = tuple(map(column, messages()))
    model = catfast.fit(data, "lr").best
    assert model.predict(NEW).tolist() == ["spam", "ham", "spam"]
    assert model.evaluate(data)["accuracy"] == 1


def test_a_text_or_a_date_that_is_blank_throughout_is_noticed():
    model, notices = catfast.load(STORED / "version2/mixed_lr.safetensors"), []
    row = {"amount": 0, "shop": "a", "town": "t1", "when": None, "note": ""}
    model.predict([row] * 5, notice=notices.append)
    assert [each.partition(" is blank")[0] for each in notices] == [
        "Column 'when'",
        "Column 'note'",
    ]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_series_of_messages(spam, library):
    series = pytest.importorskip(library).Series
    assert spam.predict(series(NEW)).tolist() == ["spam", "ham", "spam"]
    if library == "pandas":
        assert spam.predict(series({"y": "lunch", "message": "prize"})).tolist() == ["spam"]


def test_a_message_is_never_a_path(spam, tmp_path):
    path = write_csv(tmp_path / "a.txt", "prize\nlunch\n")
    assert [len(spam.predict(each)) for each in ([str(path)], [path], str(path))] == [1, 2, 2]


@pytest.mark.parametrize(
    ("name", "content", "lines", "options"),
    [
        ("a.txt", "\n".join(NEW).encode(), [1, 2, 3], []),
        ("test.txt", ("\r\n \r\n".join(NEW) + "\r\n").encode("utf-8-sig"), [1, 3, 5], []),
        ("inbox", "\r".join(["", *NEW]).encode("utf-16"), [2, 3, 4], ["--encoding", "utf-16"]),
        ("a.txt.gz", gzip.compress("\n".join(["message", *NEW]).encode()), [2, 3, 4], []),
    ],
    ids=["plain", "Windows", "UTF-16", "header"],
)
def test_a_file_of_messages(command, spam, name, content, lines, options):
    Path(name).write_bytes(content)
    names, probabilities = zip(*answers(command, spam, name, *options), strict=True)
    assert names == tuple(f"{name}:{line}" for line in lines)
    assert probabilities == pytest.approx(spam.predict_proba(NEW), rel=1e-5)


def test_a_table_in_a_text_file_stays_a_table(command, spam):
    write_csv(Path("a.txt"), [["id", "Message"], *enumerate(NEW)])
    found = [p for _, p in answers(command, spam, "a.txt")]
    assert found == pytest.approx(spam.predict_proba(NEW), rel=1e-5)


def test_messages_need_neither_torch_nor_scikit_learn(spam):
    program = (
        "import catfast, sys; catfast.load(sys.argv[1]).predict(['a prize']); "
        "sys.exit(bool({'torch', 'sklearn'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", program, spam.folder / "lr.safetensors"], check=True)


def test_a_model_of_text_is_not_exported(spam, tmp_path):
    with pytest.raises(CatfastError, match="Only image models"):
        spam.best.export_onnx(tmp_path / "a.onnx")


@pytest.mark.parametrize("optimizer", ["lbfgs", "adam", "sgd"])
def test_text_without_spaces_beside_a_number(optimizer):
    texts, labels = messages(400, "".join(map(chr, range(0x4E00, 0x4F00))), length=4)
    texts = [t.replace("prize", "大奖").replace("lunch", "午饭").replace(" ", "") for t in texts]
    assert auc(fit({"x": np.arange(400) % 9, "t": texts, "y": labels}, optimizer=optimizer)) > 0.99


def test_the_hour_and_the_weekday_of_later_rows():
    moments = [datetime(2024, 1, 1) + timedelta(minutes=97 * i) for i in range(1000)]
    labels = [moment.hour < 6 or moment.weekday() == 6 for moment in moments]
    assert auc(fit({"when": moments, "y": labels}, time="when")) > 0.98


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"folds": 3, "group": "g"}], ids=str)
def test_thousands_of_categories_and_text_do_not_leak_random_labels(options):
    draw = np.random.default_rng(0)
    towns = [f"t-{chr(97 + n % 26)}{n}" for n in draw.integers(0, 2000, 6000)]
    columns = {"town": towns, "t": messages(6000, length=3)[0], "g": np.arange(6000) // 3}
    run = fit(columns | {"y": draw.integers(0, 2, 6000)}, **options)
    assert run.best.describe()["columns of many categories"] == "'town'"
    assert auc(run, "cross_validation" if options else "test") == pytest.approx(0.5, abs=0.04)


def test_thousands_of_categories_are_learnt():
    draw = np.random.default_rng(0)
    towns, effects = draw.integers(0, 2000, 20_000), draw.normal(0, 2, 2000)
    labels = effects[towns] + draw.logistic(size=len(towns)) > 0
    assert auc(fit({"town": [f"t{n}" for n in towns], "y": labels})) > 0.78
