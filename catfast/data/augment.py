"""Random changes of pose and colour, applied to a whole batch on any device.

Drawing and applying are apart: `apply` uses no random numbers, so a CUDA graph can replay it
and a run depends on its seed alone.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind. Zero is no change."""

    mirror: bool = False
    """Whether half of the pictures are flipped left to right."""
    shift: float = 0.0
    """As a share of the picture's side."""
    turn: float = 0.0
    """In radians."""
    zoom: float = 0.0
    """The logarithm of the factor, in or out."""
    stretch: float = 0.0
    """The logarithm of the factor by which one side grows and the other shrinks."""
    colour: float = 0.0
    """The relative change of contrast, of brightness and of saturation."""


class Augmenter:
    """Draws and applies the changes for pictures of one shape."""

    def __init__(self, limits: Augmentation, shape: tuple[int, ...], device: torch.device) -> None:
        self.limits = limits
        self.height, self.width, self.channels = shape
        y, x = torch.meshgrid(_centres(self.height), _centres(self.width), indexing="ij")
        self.positions = torch.stack([x, y, torch.ones_like(x)]).flatten(1).to(device)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """One row a picture: a 2 x 3 map of positions, a map of colours, and their offset."""
        limits = self.limits
        uniform = torch.rand(9, count, generator=generator) * 2 - 1
        side, shift_x, shift_y, turn, zoom, stretch, contrast, brightness, saturation = uniform

        scale_x = (zoom * limits.zoom + stretch * limits.stretch).exp()
        scale_y = (zoom * limits.zoom - stretch * limits.stretch).exp()
        if limits.mirror:
            scale_x = scale_x.copysign(side)
        cos, sin = (turn * limits.turn).cos(), (turn * limits.turn).sin()
        # Positions run from -1 to 1 along both sides, so a true rotation needs their ratio.
        ratio = self.height / self.width
        source_x = [scale_x * cos, -scale_y * sin * ratio, 2 * limits.shift * shift_x]
        source_y = [scale_x * sin / ratio, scale_y * cos, 2 * limits.shift * shift_y]

        gain = 1 + limits.colour * contrast
        keep = torch.eye(self.channels).flatten()
        colours = keep + (limits.colour * saturation)[:, None] * (keep - 1 / self.channels)
        offset = 127.5 * (1 - gain) + 64 * limits.colour * brightness
        return torch.column_stack([*source_x, *source_y, gain[:, None] * colours, offset])

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        """Change uint8 (N, H, W, C) pictures into float32 ones of that shape, on the same scale."""
        count, channels = len(images), self.channels
        poses, colours, offsets = draws.split([6, channels**2, 1], dim=1)
        # One product gives the grid four times faster than affine_grid does.
        grid = (poses.reshape(-1, 3) @ self.positions).view(count, 2, self.height, self.width)
        moved = nn.functional.grid_sample(
            images.float().permute(0, 3, 1, 2),
            grid.permute(0, 2, 3, 1),
            padding_mode="reflection",
            align_corners=False,
        )
        recoloured = torch.baddbmm(
            offsets[:, :, None], colours.reshape(count, channels, channels), moved.flatten(2)
        )
        channels_last = recoloured.view_as(moved).contiguous(memory_format=torch.channels_last)
        return channels_last.permute(0, 2, 3, 1)


def _centres(pixels: int) -> Tensor:
    return (2 * torch.arange(pixels) + 1) / pixels - 1
