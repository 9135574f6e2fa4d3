import numpy as np
import pytest

from catfast.inference.calibration import Calibration, Prior, calibrate
from catfast.metrics import log_odds, sigmoid

TIGHT, WIDE = Prior(0, 1, 0.15, 0.15), Prior(0, 1, 0.7, 1)


def fitted(logits, targets, prior, share=0.5):
    return calibrate(np.array(logits), np.array(targets), np.ones(len(targets)), share, prior)


@pytest.mark.parametrize("prior", [TIGHT, WIDE])
@pytest.mark.parametrize(("slope", "offset"), [(1, 0), (3, -2), (1e-4, 1)])
def test_many_examples_overrule_any_prior(prior, slope, offset):
    random = np.random.default_rng(0)
    truth = random.normal(0, 2, 20_000)
    targets = random.random(len(truth)) < sigmoid(truth)
    found = fitted((truth - offset) / slope, targets, prior)
    assert found.slope == pytest.approx(slope, rel=0.05)
    assert found.offset == pytest.approx(offset, abs=0.08)


def test_without_examples_only_the_shares_are_corrected():
    assert fitted([], [], WIDE, share=0.1) == Calibration(1, log_odds(0.1))
    assert fitted([], [], TIGHT._replace(neutral=log_odds(0.1)), share=0.1) == Calibration()


def test_separated_examples_make_it_surer_as_they_grow_in_number():
    slopes = [fitted([-2, 2] * count, [0, 1] * count, WIDE).slope for count in (1, 10, 1000)]
    assert 1 < slopes[0] < 1.3 < slopes[1] < slopes[2] < 6


def test_examples_that_are_all_wrong_flatten_it_but_never_turn_it_round():
    assert 0 < fitted([-5, 5] * 20, [1, 0] * 20, WIDE).slope < 0.05
    assert 0.8 < fitted([-1, 1], [1, 0], TIGHT).slope < 1
