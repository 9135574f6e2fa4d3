"""Classes that photos carry in their file names, such as cat.12.jpg and 7_dog.png."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from catfast.data.text import value_key, words
from catfast.errors import CatfastError, listing

_GAP = " ._-()[]#"
# A word with a digit in it, such as a hash, is a number too; but cat12 is a class and a number.
_NUMBER = re.compile(r"(?<![^\W_])(?![^\W\d_]{2,}\d+(?![^\W_]))[^\W_]*\d[^\W_]*|\d+")
_FROM_DEVICES = {
    *("img", "image", "photo", "pic", "picture", "screenshot", "scan", "frame", "copy"),
    *("dsc", "dscn", "dscf", "imgp", "pxl", "dji", "gopr", "mvimg", "whatsapp"),
}


def classes_in_names(folder: Path, names: Sequence[str]) -> dict[str, str]:
    """The class of each photo that has one: the text before its number, or else after it."""
    pieces = {name: _NUMBER.split(PurePath(name).stem) for name in names}
    readings = []
    for side in (0, -1):
        texts = {name: each[side].strip(_GAP) for name, each in pieces.items() if len(each) > 1}
        classes = {name: text for name, text in texts.items() if set(words(text)) - _FROM_DEVICES}
        count = len(set(map(value_key, classes.values())))
        if len(classes) >= 0.8 * len(names) and 2 <= count <= max(2, len(classes) // 2):
            readings.append(classes)
    if len(readings) > 1:
        before, after = (listing(sorted(set(each.values())), 4) for each in readings)
        raise CatfastError(
            f"{folder}: the class could be what stands before a photo's number ({before}) or after "
            f"it ({after}). Put the photos in class folders, or list their labels in a CSV file."
        )
    return readings[0] if readings else {}
