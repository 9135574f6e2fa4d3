import math

import pytest
import torch

from catfast.models.recipe import Augmentation
from catfast.training.augment import Augmenter


def augmented(images, **limits):
    augmenter = Augmenter(Augmentation(**limits), images.shape[1:], images.device)
    draws = augmenter.draw(len(images), torch.Generator().manual_seed(0))
    return augmenter.apply(images, draws)


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def spot_offsets(**limits):
    """Where a spot 10 pixels right of the centre of a wide picture ends up, as x + iy."""
    images = torch.zeros(300, 41, 81, 1, dtype=torch.uint8)
    images[:, 19:22, 49:52] = 255
    mass = augmented(images, **limits).squeeze(3)
    places = torch.complex(torch.arange(-40.0, 41)[None], torch.arange(-20.0, 21)[:, None])
    return (mass * places).sum((1, 2)) / mass.sum((1, 2))


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 12, 3), (12, 7, 1)])
def test_no_limits_change_nothing(shape):
    images = noise(5, *shape)
    result = augmented(images)
    torch.testing.assert_close(result, images.float(), rtol=0, atol=1e-3)
    assert result.is_contiguous()


def test_half_of_the_pictures_are_mirrored():
    images = noise(200, 6, 9, 3)
    result = augmented(images, mirror=True).round()
    kept, flipped = ((result == form).flatten(1).all(1) for form in (images, images.flip(2)))
    assert (kept ^ flipped).all()
    assert 70 < flipped.sum() < 130


def test_turning_a_wide_picture_keeps_distances():
    offsets = spot_offsets(turn=0.4)
    torch.testing.assert_close(offsets.abs(), torch.full((300,), 10.0), rtol=0, atol=0.1)
    assert offsets.angle().aminmax() == pytest.approx((-0.4, 0.4), abs=0.02)


def test_shifts_and_zooms_reach_their_limits():
    shifted, zoomed = spot_offsets(shift=0.1) - 10, spot_offsets(zoom=math.log(1.25))
    assert shifted.real.aminmax() == pytest.approx((-8.1, 8.1), abs=0.3)
    assert shifted.imag.aminmax() == pytest.approx((-4.1, 4.1), abs=0.3)
    assert zoomed.real.aminmax() == pytest.approx((8, 12.5), abs=0.2)


def test_shifts_alone_are_by_whole_pixels():
    offsets = torch.view_as_real(spot_offsets(shift=0.1))
    torch.testing.assert_close(offsets, offsets.round(), rtol=0, atol=1e-3)


def test_recolouring_keeps_grey_grey_and_red_red():
    images = torch.tensor([[[100, 100, 100], [200, 50, 50]]], dtype=torch.uint8).repeat(50, 1, 1, 1)
    grey, red = augmented(images, colour=0.3)[:, 0].unbind(1)
    assert grey.std(1).max() < 1e-3
    assert grey[:, 0].std() > 5
    torch.testing.assert_close(red[:, 1], red[:, 2])
    assert (red[:, 0] - red[:, 1]).min() > 150 * 0.7 * 0.7


def test_erasing_covers_one_patch():
    result = augmented(torch.zeros(100, 20, 30, 3, dtype=torch.uint8), erase=0.4)
    assert result.unique().tolist() == [0, 127.5]
    areas = (result[..., 0] > 0).sum((1, 2))
    assert areas.max() == 8 * 12
    assert areas.min() >= 4 * 6
