import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import catfast
from catfast.metrics import Answers, score
from catfast.reporting.charts import HEIGHT, WIDTH, quality_charts
from catfast.reporting.summary import verdicts
from tests.data.samples import customers, pictures, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")


def test_the_picture_report_is_self_contained_and_shows_the_worst_mistake_first(tmp_path):
    x, y = pictures(30, seed=1)
    x[7] = pictures(2)[0][0] // 4  # The darkest of all, but labelled bright.
    run = catfast.fit(pictures(), test_data=(x, y), epochs=10, out=tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    for title in ("ROC", "Precision-recall", "Calibration", "Loss of cnn", "Weights of lr"):
        assert f"<h3>{title}</h3>" in page
    assert "Where the models disagree" in page
    assert page.count('class="confusion') == 3
    assert f"{run.metrics['models']['cnn']['test']['loss']:.3f}" in page
    assert not re.search(r'<script|<link|url\(|https?:|(src|href)="(?!data:)', page)
    first = re.search(r'confident mistakes.*?base64,([^"]+)', page, re.DOTALL)[1]
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(first))), x[7])


def test_the_table_report_ranks_the_features(tmp_path):
    catfast.fit(write_csv(tmp_path / "a.csv", customers(400)), label="bought", out=tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8").partition("Top features")[2]
    ranked = re.findall(r'"row">(.*?)</th>\s*<td>([+-])', page)
    assert ranked[:2] == [("income", "+"), ("region = north", "+")]


@pytest.mark.parametrize("count", [50, 50_000])
def test_the_drawn_curves_enclose_the_reported_areas(count):
    targets = (np.arange(count) % 5 == 0).astype(np.uint8)
    logits = np.random.default_rng(0).normal(targets)
    answers = Answers.at(0.5, targets, logits)
    scores = score(answers)
    roc, precision_recall, _ = quality_charts({"lr": answers})
    for chart, key in ((roc, "roc_auc"), (precision_recall, "pr_auc")):
        x, y = np.array(chart.points(chart.lines[-1])).T
        area = np.diff(x) @ (HEIGHT - (y[1:] + y[:-1]) / 2) / (WIDTH * HEIGHT)
        assert area == pytest.approx(scores[key], abs=0.002)
        assert len(x) <= 1000


def test_verdicts_name_the_better_model():
    def verdict(only_right, p_value):
        facts = {"only_right": only_right, "p_value": p_value, "exceeds_chance": p_value < 0.05}
        return verdicts({"comparisons": [{"models": ["cnn", "lr"], **facts}]})[0]

    assert verdict([20, 2], 1e-4) == "cnn is more accurate than lr, beyond chance (p < 0.001)."
    assert verdict([1, 9], 0.021).startswith("cnn is less accurate")
    assert verdict([4, 2], 0.69) == "cnn and lr differ by no more than chance (p = 0.69)."
