"""Random changes of pose and colour, applied to a whole batch on any device.

Drawing and applying are apart: `apply` uses no random numbers, so a CUDA graph can replay it
and a run depends on its seed alone.
"""

import torch
from torch import Tensor, nn

from catfast.models.recipe import Augmentation
from catfast.ops.augment import augment
from catfast.ops.library import has_kernels

_GREY = 127.5


class Augmenter:
    """Draws and applies the changes for pictures of one shape."""

    def __init__(self, limits: Augmentation, shape: tuple[int, ...], device: torch.device) -> None:
        self.limits = limits
        self.height, self.width, self.channels = shape
        self.rows, self.columns = _centres(self.height, device), _centres(self.width, device)
        y, x = torch.meshgrid(self.rows, self.columns, indexing="ij")
        self.positions = torch.stack([x, y, torch.ones_like(x)]).flatten(1)
        self.grey = torch.tensor(_GREY, device=device)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """One row a picture: maps of positions and of colours, an offset, the patch's place."""
        limits = self.limits
        uniform = torch.rand(10, count, generator=generator) * 2 - 1
        side, shift_x, shift_y, turn, zoom, contrast, brightness, saturation, *patch = uniform

        scale_y = (zoom * limits.zoom).exp()
        scale_x = scale_y.copysign(side) if limits.mirror else scale_y
        cos, sin = (turn * limits.turn).cos(), (turn * limits.turn).sin()
        # Positions run from -1 to 1 along both sides, so a true rotation needs their ratio.
        ratio = self.height / self.width
        shift_x, shift_y = limits.shift * shift_x, limits.shift * shift_y
        if not (limits.turn or limits.zoom):  # Whole pixels then keep the picture sharp.
            shift_x = (shift_x * self.width).round() / self.width
            shift_y = (shift_y * self.height).round() / self.height
        source_x = [scale_x * cos, -scale_y * sin * ratio, 2 * shift_x]
        source_y = [scale_x * sin / ratio, scale_y * cos, 2 * shift_y]

        gain = 1 + limits.colour * contrast
        keep = torch.eye(self.channels).flatten()
        colours = keep + (limits.colour * saturation)[:, None] * (keep - 1 / self.channels)
        offset = _GREY * (1 - gain) + 64 * limits.colour * brightness
        return torch.column_stack([*source_x, *source_y, gain[:, None] * colours, offset, *patch])

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        """Change uint8 (N, H, W, C) pictures into float32 ones of that shape, on the same scale."""
        if has_kernels(images):
            return augment(images.contiguous(), draws.float().contiguous(), self.limits.erase)
        return self.apply_plain(images, draws)

    def apply_plain(self, images: Tensor, draws: Tensor) -> Tensor:
        count, channels = len(images), self.channels
        poses, colours, offsets, patch_x, patch_y = draws.split([6, channels**2, 1, 1, 1], dim=1)
        # One product gives the grid four times faster than affine_grid does.
        grid = (poses.reshape(-1, 3) @ self.positions).view(count, 2, self.height, self.width)
        moved = nn.functional.grid_sample(
            images.float().permute(0, 3, 1, 2),
            grid.permute(0, 2, 3, 1),
            padding_mode="reflection",
            align_corners=False,
        )
        if self.limits.erase:
            in_rows = ((self.rows - patch_y).abs() < self.limits.erase).float()
            in_columns = ((self.columns - patch_x).abs() < self.limits.erase).float()
            moved.lerp_(self.grey, in_rows[:, None, :, None] * in_columns[:, None, None, :])
        recoloured = torch.baddbmm(
            offsets[:, :, None], colours.reshape(count, channels, channels), moved.flatten(2)
        )
        channels_last = recoloured.view_as(moved).contiguous(memory_format=torch.channels_last)
        return channels_last.permute(0, 2, 3, 1)


def _centres(pixels: int, device: torch.device) -> Tensor:
    return (2 * torch.arange(pixels, device=device) + 1) / pixels - 1
