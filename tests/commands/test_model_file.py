import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import catfast
from catfast.errors import CatfastError
from catfast.inference.model_file import decode, encode
from catfast.inference.network import NetworkScorer

STORED = Path(__file__).parent / "models"
INPUTS = {"lr": "picture.png", "cnn": "picture.png", "table": "rows.csv", "mixed": "mixed_rows.csv"}
"""The mixed models have a curve, a date, text, and a column of many categories."""


@pytest.mark.parametrize(
    ("version", "name"),
    sorted((path.parent.name, path.stem) for path in STORED.glob("version*/*.safetensors")),
)
def test_models_of_every_format_version_give_the_answers_that_they_always_gave(version, name):
    recorded = json.loads((STORED / version / "answers.json").read_text())[name]
    model = catfast.load(STORED / version / f"{name}.safetensors")
    inputs = STORED / INPUTS[name.partition("_")[0]]
    np.testing.assert_allclose(model.predict_proba(inputs), recorded["probabilities"], atol=1e-5)
    assert model.predict(inputs).tolist() == recorded["labels"]


def test_saving_and_loading_lose_nothing(photo_run, table_run, tmp_path):
    for model in (*photo_run.models.values(), table_run.best):
        model.save(tmp_path / "a.safetensors")
        state = torch.get_rng_state()
        assert catfast.load(tmp_path / "a.safetensors").to_bytes() == model.to_bytes()
        assert torch.equal(state, torch.get_rng_state())
        assert (
            safetensors.torch.load_file(tmp_path / "a.safetensors").keys()
            == model.scorer.weights.keys()
        )


def test_a_tables_model_answers_without_torch_as_it_would_with_it(table_run):
    scorer = table_run.best.scorer
    weights = {**scorer.weights, "centre": np.arange(6, dtype="f4")}
    rows = np.random.default_rng(0).normal(size=(50, 6)).astype("f4")
    expected = NetworkScorer.restore(scorer.architecture, weights).logits(rows)
    np.testing.assert_allclose(replace(scorer, weights=weights).logits(rows), expected, atol=1e-5)
    code = (
        "import catfast, sys; catfast.load(sys.argv[1]).predict(sys.argv[2]); print(*sys.modules)"
    )
    arguments = [
        sys.executable,
        "-c",
        code,
        table_run.folder / "lr.safetensors",
        STORED / "rows.csv",
    ]
    assert "torch" not in subprocess.check_output(arguments, text=True).split()


def test_damage_anywhere_is_noticed(table_run, tmp_path):
    content = table_run.best.to_bytes()
    path = tmp_path / "a.safetensors"
    for position in range(len(content)):
        flipped = content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        for damaged in (content[:position], flipped):
            path.write_bytes(damaged)
            with pytest.raises(CatfastError, match=r"a\.safetensors"):
                catfast.load(path)


def test_files_that_are_not_models_of_this_release(table_run, tmp_path):
    path = tmp_path / "a.safetensors"
    content = table_run.best.to_bytes()
    path.write_bytes(re.sub(rb'"format_version":"\d"', b'"format_version":"9"', content))
    with pytest.raises(CatfastError, match=r"format version 9.*Upgrade"):
        catfast.load(path)
    safetensors.torch.save_file({"weight": torch.zeros(1)}, path)
    with pytest.raises(CatfastError, match="not a catfast model"):
        catfast.load(path)
    torch.save(torch.nn.Linear(1, 1), path)
    with pytest.raises(CatfastError, match="not a model file"):
        catfast.load(path)
    description, _ = decode(table_run.folder / "lr.safetensors")
    path.write_bytes(encode(description, {"weight": np.zeros(1)}))
    with pytest.raises(CatfastError, match="damaged"):
        catfast.load(path)


@pytest.mark.parametrize("name", ["table", "lr", "cnn"])
@pytest.mark.parametrize("claimed", [b'"I32"', b'"U32"'])
def test_a_header_that_claims_another_type_is_damage(tmp_path, name, claimed):
    old, path = STORED / f"version1/{name}.safetensors", tmp_path / "a.safetensors"
    for content in (old.read_bytes(), catfast.load(old).to_bytes()):
        path.write_bytes(content.replace(b'"F32"', claimed, 1))
        with pytest.raises(CatfastError, match="is damaged"):
            catfast.load(path)
