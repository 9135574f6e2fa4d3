"""Pixels of more than 8 bits."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import catfast
from catfast.errors import CatfastError
from tests.data.samples import chunk, features, pictures, read

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")
LABELS = np.arange(40) % 2


def scans(seed=0):
    """A narrow band of a 12-bit range, with a faint spot in every other scan."""
    values = np.random.default_rng(seed).integers(1054, 1067, (40, 8, 8))
    values[LABELS == 1, 2:6, 2:6] += 50
    return values.astype(np.uint16)


def write(root, values, suffix):
    paths = [root / str(label) / f"{index}{suffix}" for index, label in enumerate(LABELS)]
    for path, scan in zip(paths, values, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scan).save(path)
    return paths


def fit(data):
    return catfast.fit(data, model="lr", device="cpu").best


@pytest.mark.parametrize(
    ("suffix", "convert"),
    [
        (".png", lambda x: x),
        (".tif", lambda x: x.astype("i4") - 1060),
        (".tif", lambda x: x.astype("i4") + 2**30),
        (".tif", lambda x: x.astype("f4") / 1100),
        (".tif", lambda x: x.astype("f4") / 1e6),
    ],
    ids=["16 bits", "signed", "large", "around one", "tiny"],
)
def test_scans_keep_their_contrast_and_their_scale(tmp_path, suffix, convert):
    write(tmp_path / "train", convert(scans()), suffix)
    fit(tmp_path / "train").save(tmp_path / "model")
    model, new = catfast.load(tmp_path / "model"), convert(scans(seed=1))
    assert model.preprocessing.levels.window == (convert(scans()).min(), convert(scans()).max())
    answers = model.predict_proba(write(tmp_path / "new", new, suffix))
    assert np.array_equal(answers > 0.5, LABELS)
    assert model.evaluate(tmp_path / "new")["accuracy"] == 1
    for inputs in (new, list(new), list(map(Image.fromarray, new))):
        np.testing.assert_allclose(model.predict_proba(inputs), answers, atol=1e-5)


@pytest.mark.parametrize(("dtype", "factor"), [("u2", 16), ("f4", 1), ("i8", 1), ("u1", 1)])
def test_a_dark_picture_gets_the_same_answer_alone(dtype, factor):
    x, y = pictures()
    x[0] %= 2
    model = fit((x.astype(dtype) * factor, y))
    given = x.astype("i8" if dtype == "u1" else dtype) * factor
    assert model.predict_proba(given[:1]) == pytest.approx(model.predict_proba(given)[0], abs=1e-6)
    assert model.predict_proba(given[:1]) < 0.5


@pytest.mark.parametrize("divisor", [None, 255])
def test_usual_scales_stay_interchangeable(divisor):
    x, y = pictures()
    model = fit((x / divisor if divisor else x, y))
    for given in (x / 255, x.astype("f4"), x.astype("u2") * 257):
        assert np.array_equal(model.predict_proba(given), model.predict_proba(x))
    with pytest.raises(CatfastError, match="not normalised"):
        model.predict_proba(x / 128 - 1)


def colour_png(values):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0)
    parts = (header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def colour_tiff(values, packed):
    content = values.astype("<u2").tobytes()
    content = zlib.compress(content) if packed else content
    tags = {256: 8, 257: 8, 258: 16, 259: 8 if packed else 1, 262: 2, 273: 8, 277: 3}
    tags[279] = len(content)
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(content))
    return start + content + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("form", ["png", "tif", "packed.tif"])
def test_colour_files_keep_their_lower_bits(tmp_path, form):
    values = np.stack([scans(seed) for seed in range(3)], axis=3)
    for path, scan in zip(write(tmp_path, scans(), f".{form}"), values, strict=True):
        path.write_bytes(colour_png(scan) if form == "png" else colour_tiff(scan, form != "tif"))
    dataset, _ = read(tmp_path, test=0, validation=0)
    order = [int(Path(name).name.partition(".")[0]) for name in dataset.parts["train"].inputs.names]
    assert np.abs(features(dataset) - (values[order] - 1054) / 62 * 255).max() < 0.501


def test_hot_pixels_and_an_odd_picture_do_not_set_the_scale():
    values = scans()
    values[:, 0, 0], values[::3, 7, 7], values[2] = 65535, 0, 40000
    pixels = features(read((values, LABELS), test=0, validation=0)[0])
    assert pixels[1, 3, 3, 0] - pixels[0, 3, 3, 0] > 50


def test_the_test_part_takes_the_scale_of_training():
    dataset, _ = read((scans(), LABELS), (scans()[:10] // 2, LABELS[:10]))
    assert features(dataset, "test").max() == 0


def test_a_model_of_version_1_still_guesses_the_scale():
    model = catfast.load(Path(__file__).parent.parent / "commands/models/version1/lr.safetensors")
    x = pictures(4)[0]
    for given in (x.astype("u2"), x.astype("u2") * 257, x / 255):
        assert np.array_equal(model.predict_proba(given), model.predict_proba(x))
