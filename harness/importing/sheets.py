"""A table as people save it: where its header is, and how its numbers are written."""

import csv
import functools
import itertools
import math
import re
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TextIO

import numpy as np
from numpy.typing import NDArray

from harness.registry.errors import InputError

Numbers = NDArray[np.float64]
MAX_FILE_BYTES = 500_000_000
_DELIMITERS = ",;\t|"
_HEAD_SIZE, _SHARED_CELLS = 20_000, 50_000
# By decimal mark: a number, whose thousands may be set apart by the other mark.
_NUMBER = {
    mark: re.compile(rf"[+-]?(([1-9]\d{{0,2}}([{other}' ]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")
    for mark, other in (".,", ",.")
}
_TRUTH = re.compile(r"true|false|[01](\.0)?", re.IGNORECASE)
_NOT_FINITE = re.compile(r"([+-]?(nan|inf(inity)?))?", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    path: Path
    delimiter: str
    header_line: int
    names: list[str]
    """The header's cells. An index column's is empty."""
    lines: Sequence[int]
    """Where each row is in the file, from 1."""
    cells: list[list[str]]
    """Each column's cells, as they were written."""

    def fault(self, row: int | None, text: str) -> InputError:
        """Returns the error for a row, or with None for the header."""
        return InputError(f"{self.path}, row {self.header_line if row is None else self.lines[row]}: {text}")

    def column(self, name: str) -> list[str]:
        places = [place for place, own in enumerate(self.names) if own.casefold() == name.casefold()]
        if len(places) > 1:
            raise self.fault(None, f"there are two columns named {name}.")
        return self.cells[places[0]]

    def rows(self, chosen: Iterable[bool], names: Collection[str] | None = None) -> Self:
        """Returns the chosen rows, and of the columns only those in `names` if that is given."""
        chosen, names = list(chosen), self.names if names is None else names
        kept = [(name, cells) for name, cells in zip(self.names, self.cells, strict=True) if name in names]
        return replace(
            self,
            names=[name for name, _ in kept],
            lines=list(itertools.compress(self.lines, chosen)),
            cells=[list(itertools.compress(cells, chosen)) for _, cells in kept],
        )

    def filled(self, name: str) -> list[bool]:
        return [bool(cell.strip()) for cell in self.column(name)]

    def labels(self, name: str) -> list[str]:
        """Returns a column's text, without the apostrophe that keeps a spreadsheet from running a cell."""
        cells, labels = self.column(name), {}
        for cell in dict.fromkeys(cells):
            if not (text := _tidy(cell)) or has_control_characters(text):
                cause = f"{text!r} has control characters" if text else "is empty"
                raise self.fault(cells.index(cell), f"the {name} {cause}.")
            labels[cell] = re.sub("^'(?=[=+@-])", "", text)
        return [labels[cell] for cell in cells]

    def numbers(self, *names: str, optional: Collection[str] = ()) -> list[Numbers]:
        """Reads the columns with one decimal mark, so that one clear number settles how to read 1,234.

        In the `optional` columns, a cell that is empty or not finite gives NaN.
        """
        usual = "," if self.delimiter == ";" else "."
        with suppress(ValueError):
            return [_plain_numbers(self.column(name), usual, name in optional) for name in names]
        texts = {name: {cell: _tidy(cell) for cell in dict.fromkeys(self.column(name))} for name in names}
        for name, own in texts.items():
            if all(_TRUTH.fullmatch(text) for text in own.values()):  # as a column of successes is
                texts[name] = {cell: "1" if text[0] in "1tT" else "0" for cell, text in own.items()}
        cells = [(name, cell, text) for name in names for cell, text in texts[name].items()]
        cells = [cell for cell in cells if not (cell[0] in optional and _NOT_FINITE.fullmatch(cell[2]))]
        readings = {mark: [_number(text, mark) for *_, text in cells] for mark in ".,"}
        mark = min(".,", key=lambda mark: (readings[mark].count(None), mark != usual))
        other, found = readings[".,".replace(mark, "")], {}
        both_fit = None not in other
        for (name, cell, text), value, rival in zip(cells, readings[mark], other, strict=True):
            if value is None:
                cause = "has another decimal mark than the rest" if rival is not None else "is not a finite number"
                cause = f"the {name} {text!r} {cause}." if text else f"the {name} is empty."
                raise self.fault(self.column(name).index(cell), cause)
            # A lone mark of the kind that goes with the delimiter is a decimal one.
            if both_fit and value != rival and mark not in text:
                cause = f"{text!r} could be {value:g} or {rival:g}. Save it with no thousands marks."
                raise self.fault(self.column(name).index(cell), cause)
            found[cell] = value
        return [np.array([found.get(cell, math.nan) for cell in self.column(name)]) for name in names]

    def whole(self, name: str, values: Numbers) -> NDArray[np.int64]:
        if (wrong := ~((values == np.floor(values)) & (values >= 0) & (values < 2**53))).any():
            row = int(wrong.argmax())
            raise self.fault(row, f"the {name} {_tidy(self.column(name)[row])!r} is not a whole number from 0 to 9e15.")
        return values.astype(np.int64)


def has_control_characters(text: str) -> bool:
    return bool(re.search(r"[\x00-\x1f\x7f-\x9f]", text))


def _tidy(cell: str) -> str:
    return " ".join(cell.split())


def _plain_numbers(cells: list[str], mark: str, optional: bool) -> Numbers:
    """Reads numbers as programs write them, which is ten times as fast. Anything else raises a ValueError."""
    if re.search(rf"[^0-9{mark}eE+\- nNa]", "".join(cells)):
        raise ValueError
    values = np.fromiter((float(cell.replace(",", ".") or "nan") for cell in cells), float, len(cells))
    if np.isinf(values).any() or (np.isnan(values).any() and not optional):
        raise ValueError
    return values


def _number(text: str, mark: str) -> float | None:
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if not _NUMBER[mark].fullmatch(text):
        return None
    value = float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, "."))
    return value if math.isfinite(value) else None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"{path} has {size / 1e6:,.0f} MB, and the limit is {MAX_FILE_BYTES / 1e6:,.0f} MB.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        advice = "Save it as CSV UTF-8." if path.suffix.lower() != ".json" else "Save it as UTF-8."
        raise InputError(f"{path} is not text in UTF-8. {advice}") from None


def read_columns(path: Path, required: Sequence[str]) -> Sheet:
    """Reads a table that must have these columns."""
    sheet = read_sheet(path, required.__contains__)
    if missing := [name for name in required if name not in map(str.casefold, sheet.names)]:
        raise sheet.fault(None, f"the header lacks {', '.join(missing)}. It needs {', '.join(required)}.")
    return sheet


def read_sheet(path: Path, is_known: Callable[[str], bool]) -> Sheet:
    """Reads the rows below the header, which is the row with the most names that are known, in lower case."""
    delimiter, header_line, names = find_header(path, is_known)
    width, folded, lines = len(names), [name.casefold() for name in names], array("q")
    cells: list[str] = []
    shared: dict[str, str] = {}  # a label that is in a million rows is held once
    fold = functools.lru_cache(_SHARED_CELLS)(lambda cell: _name(cell).casefold())
    # Files that were joined repeat their header. A label is quicker to check than a number, so the first name is.
    first = next((place for place, name in enumerate(names) if name), 0)
    with open_text(path) as file:
        for line, row in _rows(path, itertools.islice(file, header_line, None), delimiter, header_line):
            if not "".join(row).strip():
                continue
            if len(row) != width:
                if "".join(row[width:]).strip():
                    cause = f"it has more cells than the header. Quote any with a {delimiter!r}."
                    raise InputError(f"{path}, row {line}: {cause}")
                row = [*row, *[""] * width][:width]
            if fold(row[first]) != folded[first] or list(map(fold, row)) != folded:
                lines.append(line)
                cells += map(shared.setdefault, row, row)
                if len(shared) > _SHARED_CELLS:
                    shared.clear()
    return Sheet(path, delimiter, header_line, names, lines, [cells[place::width] for place in range(width)])


def find_header(path: Path, is_known: Callable[[str], bool]) -> tuple[str, int, list[str]]:
    """Returns the delimiter, and the header's line and names."""
    with open_text(path) as file:
        head = file.readlines(_HEAD_SIZE)
    rows = [(delimiter, line, _names(row)) for delimiter in _DELIMITERS for line, row in _rows(path, head, delimiter)]
    if not any(names for *_, names in rows):
        raise InputError(f"{path} is empty.")

    def likelihood(row: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, line, names = row
        known = len({name.casefold() for name in names if is_known(name.casefold())})
        is_header = bool(names) and (not names[0] or any(re.search(r"[^\W\deE]", name) for name in names))
        # With no name to go by, it is the widest row that is not of numbers alone.
        return known, len(names) * is_header * (known < 2), -line if names else -len(head) - 1

    return max(rows, key=likelihood)


def _name(cell: str) -> str:
    return _tidy(cell).lstrip("#\ufeff ")


def _names(row: list[str]) -> list[str]:
    names = list(map(_name, row))
    while names and not names[-1]:
        names.pop()
    return names


def _rows(path: Path, lines: Iterable[str], delimiter: str, below: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with its line number.

    It is strict below a header. Above it, the delimiter is a guess and the text may be anything.
    """
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=below > 0), below
    try:
        for row in reader:
            yield (line := below + reader.line_num), row
    except csv.Error as error:
        raise InputError(f"{path}, row {line + 1}: {error}. Is a quote left open?") from None
