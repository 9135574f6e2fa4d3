"""The decimal mark of a file whose top rows leave it open."""

import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.options import ReadOptions
from catfast.data.protocol import TABLE
from catfast.data.tables import cells
from catfast.data.tables.table import ambiguity_error, is_text, may_hold

_MOST_READ = 1000
_HUNDREDS = r"^\s*-?[1-9]\d\d\s*$"


class DecimalMark:
    """Watches batch after batch, until a number shows the mark or might be misread."""

    def __init__(self, mark: str | None, separator: str, source: str, options: ReadOptions) -> None:
        self.mark, self.separator, self.source = mark, separator, source
        self.is_open = mark is None and separator != ","
        fitted = options.fitted_to(TABLE)
        self.is_remembered = bool(fitted and fitted.decimal)
        self.doubtful: dict[str, str] = {}
        self.with_hundreds: set[str] = set()

    def after(self, columns: dict[str, pa.Array]) -> str | None:
        if not self.is_open:
            return self.mark
        decisive = []
        for name, column in columns.items():
            if not is_text(column):
                continue
            is_unsure = self.separator != ";" and name not in self.with_hundreds
            if is_unsure and pc.match_substring_regex(pc.unique(column), _HUNDREDS).true_count:
                self.with_hundreds.add(name)
            if may_hold(column, b".,"):
                decisive += self._look_at(name, pc.unique(column))
        if decisive:
            self.mark, self.is_open = cells.decimal_mark(decisive), False
        elif not self.is_remembered:
            for name, text in self.doubtful.items():
                # Semicolons, or 987 in the same column, suggest that 1.234 is a whole number.
                if self.separator == ";" or name in self.with_hundreds:
                    raise ambiguity_error(self.source, text)
        return self.mark

    def _look_at(self, name: str, texts: pa.Array) -> list[dict[str, float]]:
        """The readings of the numbers that allow only one mark."""
        marked = texts.filter(pc.match_substring_regex(texts, r"\d[.,]\d"))[:_MOST_READ]
        numbers = {text: cells.readings(text) for text in marked.to_pylist()}
        if 2 * sum(map(bool, numbers.values())) <= len(numbers):
            return []
        for text, found in numbers.items():
            if cells.is_ambiguous(found):
                self.doubtful.setdefault(name, text)
        return [found for found in numbers.values() if len(found) == 1]
