"""The CPU's augmentation kernel against the form that other devices run."""

import pytest
import torch

from catfast.models.recipe import Augmentation
from catfast.ops.augment import augment
from catfast.training.augment import Augmenter


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 3), (28, 28, 1), (37, 50, 3)], ids=str)
@pytest.mark.parametrize("erase", [0.0, 0.4])
def test_random_changes_match_the_plain_form(cpu_kernels, shape, erase):
    # Shifts and zooms so large that pictures are mirrored several times over.
    limits = Augmentation(shift=2.0, turn=1.0, zoom=1.0, colour=0.3, mirror=True, erase=erase)
    augmenter = Augmenter(limits, shape, torch.device("cpu"))
    images = torch.randint(256, (9, *shape), dtype=torch.uint8)
    draws = augmenter.draw(9, torch.Generator().manual_seed(0))
    # Positions differ by their rounding, and neighbouring pixels by up to 255.
    wanted = augmenter.apply_plain(images, draws)
    torch.testing.assert_close(augmenter.apply(images, draws), wanted, rtol=0, atol=0.02)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -1e30, 999_999.0])
def test_random_positions_of_any_size_stay_in_the_picture(cpu_kernels, value):
    draws = torch.tensor([[*[value] * 6, 1, 0, 0, 0]])
    assert (augment(torch.full((1, 5, 7, 1), 9, dtype=torch.uint8), draws, 0.0) == 9).all()


def test_bad_shapes_are_named():
    images = torch.zeros(2, 4, 4, 3, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match=r"\(2, 18\), got \(2, 10\)"):
        augment(images, torch.zeros(2, 10), 0.0)
    with pytest.raises(RuntimeError, match=r"1 or 3.*\(2, 4, 4, 2\)"):
        augment(images[..., :2], torch.zeros(2, 13), 0.0)


def test_opcheck():
    images = torch.randint(256, (2, 4, 4, 3), dtype=torch.uint8)
    torch.library.opcheck(torch.ops.catfast.augment.default, (images, torch.rand(2, 18), 0.3))
