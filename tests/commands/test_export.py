from pathlib import Path

import numpy as np
import pytest

from tests.data.samples import pictures


@pytest.mark.parametrize("name", ["lr", "cnn"])
def test_onnxruntime_gives_the_same_probabilities(command, photo_run, name):
    pytest.importorskip("onnxscript")
    onnxruntime = pytest.importorskip("onnxruntime")
    arguments = ("export", photo_run.folder / f"{name}.safetensors", "model.onnx")
    command(*arguments)
    session = onnxruntime.InferenceSession("model.onnx")
    assert session.get_modelmeta().custom_metadata_map["positive"] == "cat"
    for count in (1, 7):
        pixels, _ = pictures(count, seed=9)
        (probabilities,) = session.run(["probability"], {"pixels": pixels})
        expected = photo_run.models[name].predict_proba(pixels)
        np.testing.assert_allclose(probabilities, expected, atol=1e-5)
    assert str(Path(__file__).parents[2]).encode() not in Path("model.onnx").read_bytes()
    assert "--overwrite" in command(*arguments, status=1).err


def test_what_cannot_be_exported(command, photo_run, table_run, monkeypatch):
    result = command("export", table_run.folder / "lr.safetensors", status=1)
    assert "Only image models" in result.err
    monkeypatch.setattr("catfast.inference.onnx_export.find_spec", lambda _: None)
    assert "onnx extra" in command("export", photo_run.folder / "lr.safetensors", status=1).err
