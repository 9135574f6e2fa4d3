"""The augmentation kernel against the form for devices without kernels."""

import pytest
import torch

from catfast.models.recipe import Augmentation
from catfast.ops.augment import augment
from catfast.training.augment import Augmenter


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 3), (28, 28, 1), (37, 50, 3)], ids=str)
@pytest.mark.parametrize("erase", [0.0, 0.4])
def test_random_changes_match_the_plain_form(kernel_device, shape, erase):
    # Shifts and zooms so large that pictures are mirrored several times over.
    limits = Augmentation(shift=2.0, turn=1.0, zoom=1.0, colour=0.3, mirror=True, erase=erase)
    augmenter = Augmenter(limits, shape, torch.device("cpu"))
    images = torch.randint(256, (9, *shape), dtype=torch.uint8)
    draws = augmenter.draw(9, torch.Generator().manual_seed(0))
    # Positions differ by their rounding, and neighbouring pixels by up to 255.
    wanted = augmenter.apply_plain(images, draws)
    found = augmenter.apply(images.to(kernel_device), draws.to(kernel_device))
    torch.testing.assert_close(found.cpu(), wanted, rtol=0, atol=0.02)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -1e30, 999_999.0])
def test_random_positions_of_any_size_stay_in_the_picture(kernel_device, value):
    draws = torch.tensor([[*[value] * 6, 1, 0, 0, 0]], device=kernel_device)
    images = torch.full((1, 5, 7, 1), 9, dtype=torch.uint8, device=kernel_device)
    assert (augment(images, draws, 0.0) == 9).all()


@pytest.mark.parametrize("count", [0, 70_000])
def test_any_number_of_pictures(real_device, count):
    images = torch.randint(256, (count, 1, 1, 1), dtype=torch.uint8, device=real_device)
    unchanged = torch.tensor([1.0, 0, 0, 0, 1, 0, 1, 0, 0, 0], device=real_device)
    assert torch.equal(augment(images, unchanged.repeat(count, 1), 0.0), images.float())


def test_bad_shapes_are_named():
    images = torch.zeros(2, 4, 4, 3, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match=r"\(2, 18\), got \(2, 10\)"):
        augment(images, torch.zeros(2, 10), 0.0)
    with pytest.raises(RuntimeError, match=r"1 or 3.*\(2, 4, 4, 2\)"):
        augment(images[..., :2], torch.zeros(2, 13), 0.0)


def test_opcheck():
    images = torch.randint(256, (2, 4, 4, 3), dtype=torch.uint8)
    torch.library.opcheck(torch.ops.catfast.augment.default, (images, torch.rand(2, 18), 0.3))
