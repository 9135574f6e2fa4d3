"""A new kind of model or of column is one file and one line."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import catfast
from catfast.data.tables.encoders import ENCODERS, DenseEncoder
from catfast.schema import Schema

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")


def test_the_manuals_new_model_trains_and_predicts(table, tmp_path):
    package = shutil.copytree(Path(catfast.__file__).parent, tmp_path / "catfast")
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    source = re.search(r"^```py\n(# catfast/(models/\w+\.py).*?)^```", manual, re.S | re.M)
    (package / source[2]).write_text(source[1])
    names = package / "models/architecture.py"
    names.write_text(names.read_text().replace("KINDS = (", 'KINDS = ("shallow", '))

    def command(*words):
        program = [sys.executable, "-m", "catfast", *map(str, words)]
        return subprocess.check_output(program, cwd=tmp_path, text=True)

    assert "--model shallow|lr" in command("train", "--help")
    options = ("--data", table, "--label", "bought", "--device", "cpu", "--out", "out")
    assert "shallow is more accurate" in command("train", "--model", "shallow", *options)
    assert command("predict", "out/shallow.safetensors", table).count("\n") == 401


@dataclass(frozen=True)
class LengthEncoder(DenseEncoder):
    usual: float

    key, title = "lengths", "length columns"
    schema = Schema(name=str, usual=float)

    @classmethod
    def detect(cls, column):
        return cls.parse(column.table, column.name, None) if column.name == "message" else None

    @classmethod
    def parse(cls, table, name, options):
        return table.columns[name]

    @classmethod
    def fit(cls, parsed, name):
        return cls(name, float(np.mean(pc.utf8_length(parsed.columns[name]))))

    def feature_names(self):
        return [f"length of {self.name}"]

    @classmethod
    def transform(cls, encoders, table, out, options):
        for feature, encoder in zip(out.T, encoders, strict=True):
            feature[:] = pc.utf8_length(table.columns[encoder.name]).to_numpy() - encoder.usual


def test_a_new_kind_of_column_is_detected_fitted_saved_and_shown(tmp_path, monkeypatch):
    for module in ("parsing", "preprocessing"):
        monkeypatch.setattr(f"catfast.data.tables.{module}.ENCODERS", (LengthEncoder, *ENCODERS))
    lengths = np.arange(1, 101)
    rows = pa.table({"x": lengths % 3, "message": ["a" * n for n in lengths], "y": lengths > 50})
    catfast.fit(rows, label="y", device="cpu", out=tmp_path)
    assert "length of message" in (tmp_path / "report.html").read_text("utf-8")
    model = catfast.load(tmp_path / "lr.safetensors")
    assert model.describe()["length columns"] == "'message'"
    new = pa.table({"x": [0, 0], "message": ["short", "long" * 20]})
    assert model.predict(new).tolist() == [False, True]
