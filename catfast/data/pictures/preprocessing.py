"""Pictures behind the protocol of `catfast.data.protocol`."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL import Image

from catfast.data.disk import BLOCK_BYTES, Pixels, blocks
from catfast.data.examples import Examples, Skipped
from catfast.data.limits import MAX_IMAGE_SIDE
from catfast.data.options import ReadOptions
from catfast.data.pictures.copies import find_copies
from catfast.data.pictures.folders import USUAL_SIDE
from catfast.data.pictures.heat import paint_heat
from catfast.data.pictures.levels import Levels
from catfast.data.pictures.novelty import Span, Strangers, measure_spans
from catfast.data.pictures.photos import decode, upright_size
from catfast.data.pictures.pixels import Pictures, read_photos, resize
from catfast.data.pictures.streams import stream_pictures
from catfast.data.protocol import IMAGE, Preprocessing, Shown
from catfast.errors import CatfastError
from catfast.schema import Schema

_SHOWN_SIZE = (128, 128)
_SMALLEST_PHOTO, _LARGE_SIDE = 32, 384
_COLOURS = {1: "grey", 3: "colour"}


@dataclass(frozen=True)
class ImagePreprocessing(Preprocessing):
    """Brings any picture to the size and the channels that a model was trained on."""

    height: int
    width: int
    channels: int
    levels: Levels
    spans: tuple[Span, ...]

    input_kind, noun = IMAGE, "pictures"
    can_explain = True
    schema = Schema(height=int, width=int, channels=int, levels=Levels, spans=tuple[Span, ...])

    @classmethod
    def screen(
        cls, whole: Examples[Pictures], targets: np.ndarray, options: ReadOptions
    ) -> tuple[Examples, dict[str, str]]:
        wanted = (options.group, whole.inputs.groups), (options.time, whole.inputs.times)
        if any(column is not None and found is None for column, found in wanted):
            raise CatfastError(
                f"--group and --time name columns of a table, but {whole.source} holds pictures. "
                "List the photos with those columns in a CSV file beside them, and add --label; "
                "or make the split yourself, with --test-data."
            )
        return whole, {}

    @classmethod
    def find_groups(cls, sets: Sequence[Pictures], options: ReadOptions) -> np.ndarray | None:
        if all(each.groups is None for each in sets):
            return None
        columns = ([None] * len(each) if each.groups is None else each.groups for each in sets)
        firsts: dict[str, int] = {}
        keys = enumerate(chain.from_iterable(columns))
        return np.array([row if key is None else firsts.setdefault(key, row) for row, key in keys])

    @classmethod
    def find_times(cls, inputs: Pictures) -> np.ndarray | None:
        return inputs.times

    @classmethod
    def find_copies(cls, sets: Sequence[Pictures]) -> np.ndarray:
        return find_copies(sets)

    @classmethod
    def fit(cls, train: Examples[Pictures], options: ReadOptions) -> "ImagePreprocessing":
        _, height, width, channels = train.inputs.pixels.shape
        height, width = options.image_size or height, options.image_size or width
        if max(height, width) > MAX_IMAGE_SIDE:
            raise CatfastError(
                f"{train.source} holds pictures of {width} x {height}, and a model takes at most "
                f"{MAX_IMAGE_SIDE} a side. Reduce them with --image-size."
            )
        return cls(height, width, channels, train.inputs.levels, measure_spans(train.inputs.pixels))

    def enlarged(self, side: int, train: Examples[Pictures], options: ReadOptions) -> Preprocessing:
        was_reduced = options.image_size is None and self.height >= USUAL_SIDE
        can_gain = was_reduced and train.inputs.from_files
        return replace(self, height=side, width=side) if can_gain else self

    def stream(self, source: Any, options: ReadOptions) -> Iterator[Pictures | Skipped]:
        strangers = Strangers(self.spans)
        for item in stream_pictures(source, self, replace(options, fitted=self)):
            if isinstance(item, Pictures):
                strangers.watch(item)
            yield item
        strangers.report(options.notice)

    def inspect(self, inputs: Pictures, options: ReadOptions) -> None:
        strangers = Strangers(self.spans)
        strangers.watch(inputs)
        strangers.report(options.notice)

    def transform(self, inputs: Pictures, options: ReadOptions) -> Pixels:
        pixels, budget = inputs.pixels, inputs.budget
        if pixels.shape[1:3] != self.shape[:2] and inputs.from_files:
            paths = inputs.names.tolist()
            pixels, unreadable = read_photos(paths, self.shape[:2], self.levels, budget)
            for path, reason in unreadable.items():
                raise CatfastError(f"{path} changed during the run: {reason}. Run it again.")
        if pixels.shape[1:] == self.shape:
            return pixels
        length = 1 + BLOCK_BYTES // max(math.prod(self.shape), math.prod(pixels.shape[1:]))
        return budget.store(map(self._fitted, blocks(pixels, length)), (len(pixels), *self.shape))

    def _fitted(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[1:3] != self.shape[:2]:
            pixels = resize(pixels, self.shape[:2])
        if pixels.shape[3] == self.channels:
            return pixels
        if self.channels == 3:
            return pixels.repeat(3, axis=3)
        strip = Image.fromarray(pixels.reshape(-1, self.width, 3))
        return np.array(strip.convert("L")).reshape(-1, *self.shape)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @staticmethod
    def describe_shape(shape: Sequence[int]) -> str:
        return f"{_COLOURS[shape[2]]} pictures of {shape[1]} x {shape[0]}"

    @staticmethod
    def may_be_photos(shape: Sequence[int]) -> bool:
        return min(shape[:2]) >= _SMALLEST_PHOTO

    def describe(self) -> dict[str, str]:
        lines = {"pictures": f"{self.width} x {self.height}, {_COLOURS[self.channels]}"}
        if self.levels.window:
            lines["pixel values"] = "{:g} is black and {:g} white".format(*self.levels.window)
        return lines

    def names(self, inputs: Any, id_column: str | None, quote: Callable[[str], str]) -> list[str]:
        return list(map(quote, inputs.names))

    def show(self, inputs: Pictures, row: int, size: tuple[int, int] = _SHOWN_SIZE) -> Shown:
        name, pixels = inputs.names[row], np.asarray(inputs.pixels[[row]])[0]
        if not inputs.from_files:
            return Shown(name, f"picture {name.rpartition(':')[2]}", pixels)
        sharper = decode(name, size, self.levels)
        return Shown(name, PurePath(name).name, pixels if isinstance(sharper, str) else sharper)

    def explain(self, inputs: Pictures, row: int, evidence: np.ndarray, large: bool) -> Shown:
        size = _SHOWN_SIZE
        if large:
            own = upright_size(inputs.names[row]) if inputs.from_files else None
            height, width = own or inputs.pixels.shape[1:3]
            scale = _LARGE_SIDE / max(height, width)
            size = max(1, round(height * scale)), max(1, round(width * scale))
        shown = self.show(inputs, row, size)
        assert shown.picture is not None
        picture = resize(shown.picture[None], size)[0] if large else shown.picture
        return shown._replace(picture=paint_heat(picture, evidence))

    def show_weights(self, weights: np.ndarray) -> dict[str, Any]:
        # Scaled to a high quantile, so that a few large weights do not leave the rest grey.
        scaled = weights / max(np.quantile(np.abs(weights), 0.99), 1e-30)
        return {"picture": (127.5 + 127.5 * scaled.clip(-1, 1)).astype(np.uint8)}
