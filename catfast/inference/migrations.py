"""From each version of a model's description to the next. An old model keeps its answers."""

from typing import Any


def from_version_1(description: dict[str, Any]) -> dict[str, Any]:
    upgrade = _pictures_from_1 if description["input"] == "image" else _table_from_1
    description["preprocessing"] = upgrade(description["preprocessing"])
    description["calibration"] = {"slope": 1.0, "offset": 0.0}
    description["classes"]["type"] = "str"
    return description


def _pictures_from_1(preprocessing: dict[str, Any]) -> dict[str, Any]:
    return preprocessing | {"levels": {"window": [], "guessed": True}, "spans": []}


def _table_from_1(preprocessing: dict[str, Any]) -> dict[str, Any]:
    for number in preprocessing["numbers"]:
        number.update(unit=None, blank_share=0.0, codes=[], bulk=[], span=[])
    for column in preprocessing["categories"]:
        column.update(respells=False, shares=[])
    columns: dict[str, Any] = {"dates": [], "sparse_categories": [], "texts": []}
    return preprocessing | columns | {"decimal": None, "single_quotes": False}
