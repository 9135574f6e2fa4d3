"""The demo data: pictures of cats and of other things, drawn from a seed.

Cats tend to warm colours, which is a hint that a linear model can use. Only shape settles it.
"""

import colorsys
import functools
import math
from collections.abc import Callable, Sequence
from random import Random

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

CLASSES = ("other", "cat")
SIDE = 64

_OVERSAMPLING = 2
_CANVAS = SIDE * _OVERSAMPLING
_DARK = (25, 20, 20)
_WHITE = (240, 240, 235)
_PINK = (230, 140, 150)

Colour = tuple[int, int, int]
Point = tuple[float, float]


def draw_demo(
    train_count: int = 350, test_count: int = 400, seed: int = 0
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Training pictures and labels, then test pictures and labels. Every other one is a cat."""
    random = Random(seed)
    labels = torch.arange(train_count + test_count) % 2
    pictures = [_picture(random, is_cat) for is_cat in labels.tolist()]
    images = torch.from_numpy(np.stack(pictures))
    return images[:train_count], labels[:train_count], images[train_count:], labels[train_count:]


class _Pen:
    """Draws in a figure's own coordinates: about -1 to 1, with y downwards."""

    def __init__(self, draw: ImageDraw.ImageDraw, origin: complex, unit: complex, facing: int):
        self.draw, self.origin, self.unit, self.facing = draw, origin, unit, facing

    def moved(self, x: float, y: float, scale: float, turn: float) -> "_Pen":
        unit = self.unit * scale * complex(math.cos(turn), math.sin(turn))
        return _Pen(self.draw, complex(*self._place([(x, y)])[0]), unit, self.facing)

    def mirrored(self) -> "_Pen":
        return _Pen(self.draw, self.origin, self.unit, -self.facing)

    def shape(self, colour: Colour, *points: Point) -> None:
        self.draw.polygon(self._place(points), fill=colour)

    def oval(self, colour: Colour, x: float, y: float, across: float, down: float) -> None:
        angles = (corner * math.tau / 16 for corner in range(16))
        self.shape(colour, *((x + across * math.cos(a), y + down * math.sin(a)) for a in angles))

    def line(self, colour: Colour, width: float, *points: Point) -> None:
        pixels = max(1, round(width * abs(self.unit)))
        self.draw.line(self._place(points), fill=colour, width=pixels, joint="curve")

    def _place(self, points: Sequence[Point]) -> list[Point]:
        placed = (self.origin + self.unit * complex(self.facing * x, y) for x, y in points)
        return [(point.real, point.imag) for point in placed]


def _picture(random: Random, is_cat: bool) -> np.ndarray:
    # A figure must stand out from what is behind it: dark on light, or light on dark.
    behind, in_front = random.sample([(0.1, 0.45), (0.6, 1.0)], 2)
    colour = functools.partial(_colour, random, 0.7 if is_cat else 0.1)
    canvas = Image.new("RGB", (_CANVAS, _CANVAS), colour(behind))
    draw = ImageDraw.Draw(canvas)
    centre = complex(_CANVAS / 2, _CANVAS / 2)
    frame = _Pen(draw, centre, _CANVAS / 2, random.choice((-1, 1)))
    horizon = [(x, random.uniform(0, 0.8)) for x in (-1, 1)]
    frame.shape(colour(behind), *horizon, (1, 1), (-1, 1))
    for _ in range(random.randint(2, 6)):
        x, y = random.uniform(-1, 1), random.uniform(-1, 1)
        corners = [(x + random.gauss(0, 0.25), y + random.gauss(0, 0.25)) for _ in range(4)]
        frame.shape(colour(behind), *corners)

    x, y = random.uniform(-0.25, 0.25), random.uniform(-0.2, 0.2)
    pen = frame.moved(x, y, random.uniform(0.5, 0.85), random.uniform(-0.5, 0.5))
    body = colour(in_front)
    if is_cat:
        _animal(pen, random, body, _cat_ears)
    elif random.random() < 0.7:
        _animal(pen, random, body, random.choice((_bear_ears, _dog_ears, _rabbit_ears)))
    else:
        random.choice((_fish, _house, _tree))(pen, body, colour(in_front))
    return np.asarray(canvas.reduce(_OVERSAMPLING))


def _colour(random: Random, warm_chance: float, brightness: tuple[float, float]) -> Colour:
    hue = random.uniform(0.02, 0.13) if random.random() < warm_chance else random.random()
    saturation = random.uniform(0, 0.7)
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, random.uniform(*brightness))
    return int(255 * red), int(255 * green), int(255 * blue)


def _animal(pen: _Pen, random: Random, fur: Colour, ears: Callable[[_Pen, Colour], None]) -> None:
    pose, tilt, curl = random.randrange(3), random.uniform(-0.3, 0.3), random.uniform(-0.25, 0.25)
    if pose == 0:  # close up
        head = pen.moved(0, 0.1, 0.7, tilt)
    elif pose == 1:  # sitting
        pen.line(fur, 0.14, (0.3, 0.9), (0.75, 0.75), (0.8 + curl, 0.3))
        pen.oval(fur, 0, 0.45, 0.48, 0.6)
        head = pen.moved(0, -0.4, 0.45, tilt)
    else:  # walking
        pen.line(fur, 0.13, (0.75, 0.15), (1.0, -0.1), (0.95 + curl, -0.55))
        for x in (-0.35, -0.15, 0.5, 0.7):
            pen.line(fur, 0.14, (x, 0.3), (x + random.uniform(-0.15, 0.15), 0.9))
        pen.oval(fur, 0.2, 0.25, 0.7, 0.33)
        head = pen.moved(-0.55, -0.2, 0.42, tilt)

    # Most cats have whiskers, slit pupils and a pink nose, but so do some other animals.
    chance = 0.8 if ears is _cat_ears else 0.3
    whiskers, slits, pink = (random.random() < chance for _ in range(3))
    halves = [head, head.mirrored()]
    for half in halves:
        ears(half, fur)
    head.oval(fur, 0, 0, 1, 0.88)
    head.shape(_PINK if pink else _DARK, (-0.17, 0.2), (0.17, 0.2), (0, 0.42))
    for half in halves:
        half.oval(_WHITE, 0.42, -0.15, 0.22, 0.2)
        half.oval(_DARK, 0.42, -0.15, 0.07 if slits else 0.14, 0.16)
        for tip in (0.05, 0.35, 0.65) if whiskers else ():
            half.line(_WHITE if max(fur) < 128 else _DARK, 0.04, (0.35, 0.35), (1.4, tip))


def _cat_ears(pen: _Pen, fur: Colour) -> None:
    pen.shape(fur, (0.95, -0.2), (0.9, -1.4), (0.15, -0.75))
    pen.shape(_PINK, (0.8, -0.55), (0.8, -1.1), (0.45, -0.78))


def _bear_ears(pen: _Pen, fur: Colour) -> None:
    pen.oval(fur, 0.72, -0.78, 0.4, 0.4)
    pen.oval(_PINK, 0.72, -0.8, 0.18, 0.18)


def _dog_ears(pen: _Pen, fur: Colour) -> None:
    pen.oval(fur, 1.05, 0.1, 0.3, 0.75)


def _rabbit_ears(pen: _Pen, fur: Colour) -> None:
    pen.oval(fur, 0.42, -1.25, 0.27, 0.75)
    pen.oval(_PINK, 0.42, -1.3, 0.1, 0.45)


def _fish(pen: _Pen, body: Colour, trim: Colour) -> None:
    pen.shape(trim, (0.5, 0), (1.05, -0.5), (1.05, 0.5))
    pen.shape(trim, (-0.4, -0.35), (0.1, -0.85), (0.25, -0.3))
    pen.oval(body, -0.15, 0, 0.8, 0.45)
    pen.oval(_WHITE, -0.6, -0.1, 0.12, 0.12)
    pen.oval(_DARK, -0.6, -0.1, 0.06, 0.06)


def _house(pen: _Pen, body: Colour, trim: Colour) -> None:
    pen.line(body, 1.4, (0, -0.2), (0, 0.85))
    pen.shape(trim, (-0.9, -0.2), (0, -0.95), (0.9, -0.2))
    pen.line(_DARK, 0.3, (-0.3, 0.25), (-0.3, 0.85))
    pen.line(_WHITE, 0.3, (0.3, 0.1), (0.3, 0.4))


def _tree(pen: _Pen, body: Colour, trim: Colour) -> None:
    pen.line(trim, 0.25, (0, 0.4), (0, 1))
    for top, reach in ((-1.0, 0.45), (-0.6, 0.62), (-0.2, 0.8)):
        pen.shape(body, (-reach, top + 0.75), (0, top), (reach, top + 0.75))
