"""The files that `predict --explain` writes."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from catfast.data.protocol import Shown
from catfast.errors import CatfastError

_LONGEST_STEM = 50  # Characters, of up to four bytes each.


class ExplanationFolder:
    """It only ever makes new files, and only directly inside itself."""

    def __init__(self, path: Path, inputs: Iterable[Path]) -> None:
        self.path, self._tries = path.expanduser(), Counter[str]()
        for source in inputs:
            if self.path.resolve().is_relative_to(source.resolve()):
                raise CatfastError(
                    f"The explanations in {path} would be taken for photos of {source}. Choose a "
                    "folder outside it, with --out."
                )

    def write(self, shown: Shown) -> Path:
        assert shown.picture is not None
        stem = re.sub(r"[^\w.-]+", "_", Path(shown.short_name).stem).lstrip(".")[:_LONGEST_STEM]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (path := self._unused(stem)).open("xb") as file:
                Image.fromarray(shown.picture).save(file, "PNG", compress_level=3)
        except OSError as error:
            raise CatfastError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another folder, with --out."
            ) from None
        return path

    def _unused(self, stem: str) -> Path:
        while True:
            self._tries[stem] += 1
            number = f"-{self._tries[stem]}" if self._tries[stem] > 1 else ""
            if not os.path.lexists(path := self.path / f"{stem}.heat{number}.png"):
                return path
