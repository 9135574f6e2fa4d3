"""Where the model looked, and the advice to try a pretrained one."""

import base64
import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import catfast
from catfast.data.options import ReadOptions
from catfast.errors import CatfastError
from catfast.inference.scorers import LinearScorer
from catfast.models import Architecture
from catfast.models.prediction import find_evidence
from catfast.models.pretrained import load_pretrained
from tests.data.samples import photos as smooth_pictures
from tests.data.samples import scene
from tests.models.test_pretrained import downloaded, save_backbone, timm  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")

SIDE = 12


def squares(count, seed):
    """A red or a blue square decides. A white one, in another corner, does not."""
    draw = np.random.default_rng(seed)
    pixels = draw.integers(90, 110, (count, 48, 48, 3), dtype=np.uint8)
    corners = np.array([[4, 4], [4, 32], [32, 4], [32, 32]])
    places = np.array([draw.permutation(corners)[:2] for _ in pixels])
    for n, picture in enumerate(pixels):
        colours = [(250, 0, 0) if n % 2 else (0, 0, 250), 220]
        for (top, left), colour in zip(places[n], colours, strict=True):
            picture[top : top + SIDE, left : left + SIDE] = colour
    return pixels, np.arange(count) % 2, places[:, 0] + SIDE / 2


def hottest(picture):
    """The centre of what is most yellow, in the coordinates of `squares`."""
    warmth = picture[..., :2].sum(2, dtype=float) - 2.0 * picture[..., 2]
    return np.argwhere(warmth >= 0.9 * warmth.max()).mean(0) * 48 / len(picture)


@pytest.mark.parametrize("kind", ["lr", "cnn", "pretrained"])
def test_the_heat_lies_on_the_object_that_decides(kind, request):
    if kind == "pretrained":
        request.getfixturevalue("downloaded")
    data = squares(32 if kind == "pretrained" else 128, 0)[:2]
    model = catfast.fit(data, model=kind, epochs=24, test_size=0, device="cpu").best
    assert model.scorer.architecture.mirror == (kind != "pretrained")
    pixels, labels, centres = squares(10, 1)
    batch, probabilities = next(model.stream(pixels, ReadOptions()))
    assert np.array_equal(probabilities > 0.5, labels)
    shown = model.explain(batch, probabilities > 0.5, ReadOptions())
    found = np.array([hottest(each.picture) for each in shown])
    # The nearest other corner is 28 pixels away.
    hits = np.abs(found - centres).max(1) < SIDE
    # The backbone does heed the white square: without it, its logits move by about two.
    assert hits.sum() >= (8 if kind == "pretrained" else 10)
    assert np.array_equal(model.predict_proba(pixels), probabilities)


@pytest.mark.parametrize(("name", "side"), [("test_resnet", 20), ("test_vit", 160)])
def test_other_backbones_give_a_map(timm, tmp_path, name, side):  # noqa: F811
    save_backbone(timm, tmp_path, name)
    model = load_pretrained(str(tmp_path), (160, 160, 3), 160)
    torch.nn.init.normal_(model.head.linear.weight)
    evidence = find_evidence(model, torch.from_numpy(smooth_pictures(2, 160)), torch.ones(2))
    assert evidence.shape[:3] == (2, side, side)
    assert evidence.std((1, 2)).sum(1).min() > 0


def test_a_linear_models_evidence_is_its_terms():
    weights = {"linear.weight": [[2.0, -1.0]], "linear.bias": [5.0], "centre": [1.0, 1.0]}
    scorer = LinearScorer(Architecture("lr", (2,)), {k: np.array(v) for k, v in weights.items()})
    evidence = scorer.evidence(np.array([[2.0, 4.0]] * 2), np.array([True, False]))
    assert evidence.tolist() == [[4, -4], [-4, 4]]  # Beside a row of zeros, whatever the centre.


def test_the_report_shows_each_models_heat(photo_run, table_run):
    page = (photo_run.folder / "report.html").read_text("utf-8")
    section = page.partition("Where the models looked")[2].partition("<h2>")[0]
    _, *cards = section.split("<h3>")
    assert len(cards) == 2
    first = re.search(r'base64,([^"]+)', cards[0])[1]
    assert hottest(np.array(Image.open(io.BytesIO(base64.b64decode(first)))))[0] < 24
    assert all(card.count("<img") >= 6 for card in cards)
    assert "looked" not in (table_run.folder / "report.html").read_text("utf-8")


def test_explanations_are_new_files_in_one_folder(command, photo_run, tmp_path):
    for folder in ("new/a", "new/b", "explanations"):
        Path(folder).mkdir(parents=True)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    scene().save("new/a/x.jpg", exif=turned)
    scene().save("new/b/x.png")
    Path("explanations/x.heat.png").write_text("mine")
    Path("explanations/x.heat-2.png").symlink_to(tmp_path / "elsewhere")
    model = photo_run.folder / "cnn.safetensors"
    _, *rows = csv.reader(io.StringIO(command("predict", model, "new", "--explain").out))
    assert [row[3] for row in rows] == [f"explanations/x.heat-{n}.png" for n in (3, 4)]
    assert [np.array(Image.open(row[3])).shape for row in rows] == [(384, 256, 3), (256, 384, 3)]
    assert Path("explanations/x.heat.png").read_text() == "mine"
    assert not Path("elsewhere").exists()
    plain = command("predict", model, "new").out.splitlines()[1:]
    assert plain == [",".join(row[:3]) for row in rows]
    inside = command("predict", model, "new", "--explain", "--out", "new/b/heat", status=1)
    assert "would be taken for photos" in inside.err


def test_pictures_have_no_reasons(photo_run):
    with pytest.raises(CatfastError, match="predict --explain"):
        photo_run.reasons(smooth_pictures(1))


def test_few_hard_photos_bring_the_advice_to_try_pretrained(command, table):
    def summary(pixels, labels, name):
        np.savez(name, x=pixels, y=labels)
        return command("train", "--data", f"{name}.npz", "--model", "lr", "--out", name).out

    chance = np.arange(60) % 2
    assert "run again with --model pretrained" in summary(smooth_pictures(60), chance, "hard")
    assert "--model pretrained" in Path("hard/report.html").read_text("utf-8")
    assert "pretrained" not in summary(*squares(60, 0)[:2], "easy")
    assert "pretrained" not in summary(smooth_pictures(60, 16), chance, "tiny")
    assert "pretrained" not in command("train", "--data", table, "--label", "bought").out
